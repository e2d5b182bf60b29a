/* Fills card 0, gives it all back and fills it again. Prints the MiB that it got each time. Try it under a limit:
 *
 *     aliquot run --gpumem 4Gi -- ./fill
 */
#include <aliquot_vmm.h>
#include <stdio.h>

int main(void) {
    for (int round = 0; round < 2; round++) {
        aliquot_vmm_runtime *runtime;
        aliquot_vmm_pools *pools = NULL;
        void *block;

        aliquot_vmm_status status = aliquot_vmm_runtime_create_cuda(0, ALIQUOT_VMM_DEVICE, &runtime);
        if (status == ALIQUOT_VMM_OK) status = aliquot_vmm_pools_create(runtime, &pools);
        while (status == ALIQUOT_VMM_OK) status = aliquot_vmm_allocate(pools, 5 << 20, NULL, &block);
        if (!pools || status != ALIQUOT_VMM_OUT_OF_MEMORY) {
            fprintf(stderr, "fill: %s\n", aliquot_vmm_last_error());
            return 1;
        }
        printf("%zu\n", aliquot_vmm_physical_bytes(runtime) >> 20);
        aliquot_vmm_pools_destroy(pools);
        aliquot_vmm_runtime_destroy(runtime);
    }
    return 0;
}
