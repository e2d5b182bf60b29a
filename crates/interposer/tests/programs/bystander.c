// A program with no use for a GPU. It prints all that a preloaded library could change.
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>

static int entries(const char *path) {
  int count = 0;
  DIR *folder = opendir(path);
  while (readdir(folder)) count++;
  closedir(folder);
  return count;
}

static void *look_up_often(void *expected) {
  for (int i = 0; i < 2000; i++)
    if (dlsym(RTLD_DEFAULT, "puts") != expected || dlsym(RTLD_DEFAULT, "cuInit") || !dlerror()) return expected;
  return NULL;
}

int main(int count, char **arguments) {
  const char *names[] = {"puts", "puts", "cudnnCreate", "curl_easy_init", "missing", "cuInit", "cuMemcpy", "nvmlDeviceGetMemoryInfo"};
  void *handles[] = {RTLD_DEFAULT, RTLD_NEXT, dlopen(NULL, RTLD_NOW)};
  for (int h = 0; h < 3; h++) {
    // Where dlsym is not hooked, the library's own exports can be seen.
    for (int n = 0; n < (count > 1 ? 5 : 8); n++) {
      void *found = dlsym(handles[h], names[n]);
      printf("%s: %s, %s\n", names[n], found ? "found" : "missing", dlerror() ? "error" : "no error");
    }
  }
  int (*chained)(void) = (int (*)(void))dlsym(RTLD_DEFAULT, "chained");
  printf("chain: %d\n", chained ? chained() : 0);
  for (int signal = 1; signal < 32; signal++) {
    struct sigaction action = {0};
    sigaction(signal, NULL, &action);
    if (action.sa_handler != SIG_DFL) printf("signal %d is handled\n", signal);
  }
  printf("umask %o, %d threads, %d files\n", umask(0), entries("/proc/self/task"), entries("/proc/self/fd"));
  pthread_t threads[8];
  for (int i = 0; i < 8 && count == 1; i++) pthread_create(&threads[i], NULL, look_up_often, dlsym(RTLD_DEFAULT, "puts"));
  for (int i = 0; i < 8 && count == 1; i++) {
    void *wrong;
    pthread_join(threads[i], &wrong);
    printf("thread %d: %s\n", i, wrong ? "wrong" : "right");
  }
}
