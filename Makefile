CARGO ?= cargo
PROFILE ?= release

.PHONY: dist test

dist:
	$(CARGO) build --profile $(PROFILE) -p aliquot
	install -D target/$(PROFILE:dev=debug)/aliquot dist/aliquot

test:
	$(CARGO) fmt --all --check
	$(CARGO) clippy --workspace --all-targets -- -D warnings
	$(CARGO) test --workspace
