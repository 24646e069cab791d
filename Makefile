VENV := $(CURDIR)/.cache/venv
PYTHON := $(VENV)/bin/python
PYTHON39 := .cache/tools/python-3.9/bin/python
INSTALLED := PATH="$(VENV)/bin:$$PATH" PERL5LIB="$(VENV)/share/perl5" LD_LIBRARY_PATH="$(CURDIR)/.cache/bridge/lib"
VERSION := $(shell sed -n 's/^__version__ = "\(.*\)"/\1/p' kpack_pkg/__init__.py)
PYTEST := -m pytest -q -n auto -ra
SUITE := trixie
POD2MAN := pod2man --utf8 --release $(VERSION) --center kpack-pkg

.PHONY: help check lint quick test test-oldest new-root demo dist deb rpm bench histories runtimes newest-rpm mutants tables man completion
.NOTPARALLEL:

help:
	@echo 'make check       set up, then lint and run every test'
	@echo 'make quick       run the quick tests, once make check has set things up'
	@echo 'make new-root    run make demo and make check in a new root of Debian SUITE'
	@echo 'make demo        set up, then split the librocsparse of Debian'
	@echo 'make dist        write the release tarball into dist/'
	@echo 'make deb         set up, then build our own Debian packages into dist/'
	@echo 'make rpm         build our own RPMs into dist/'
	@echo 'make bench       set up, then measure speed, memory and sizes'
	@echo 'make histories   set up, then run every history of releases on eight package managers'
	@echo 'make runtimes    set up, then run the bridge on every HIP runtime that can be had'
	@echo 'make newest-rpm  set up, then run the RPM tests on the rpm of Debian unstable'
	@echo 'make mutants     set up, then break each check in turn and see that a test fails'
	@echo 'make tables      copy the table of GPUs to the bridge and the manual'

check:
	scripts/set-up check
	$(MAKE) lint test-oldest test

lint:
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
	scripts/derive-tables --check
	$(MAKE) -C bridge lint
	podchecker docs/kpack-pkg.pod dh_kpack/dh_kpack*

quick:
	$(PYTHON) $(PYTEST) -m 'not slow'

test:
	$(PYTHON) $(PYTEST)

# The quick tests and the main jobs, on the oldest Python with the oldest dependencies.
test-oldest:
	$(PYTHON39) $(PYTEST) -m 'not slow or oldest' --ignore tests/elf --ignore tests/hazards

new-root:
	scripts/set-up new-root
	scripts/new-root $(SUITE)

demo:
	scripts/set-up demo
	rm -rf .cache/demo
	$(INSTALLED) scripts/demo .cache/demo

dist:
	scripts/own-packages tar.gz

deb:
	scripts/set-up deb
	scripts/own-packages deb

rpm:
	scripts/own-packages rpm $(RPMFLAGS)

bench:
	scripts/set-up check
	$(INSTALLED) $(PYTHON) -m benchmarks $(ROWS)

histories:
	scripts/set-up check
	scripts/set-up histories
	scripts/histories

runtimes:
	scripts/set-up check
	scripts/hip-runtimes

newest-rpm:
	scripts/set-up check
	scripts/newest-rpm

mutants:
	scripts/set-up check
	$(PYTHON) -m tests.mutants $(ONLY)

tables:
	scripts/derive-tables

man:
	mkdir -p build/man
	$(POD2MAN) --name KPACK-PKG docs/kpack-pkg.pod build/man/kpack-pkg.1
	for command in dh_kpack/dh_kpack*; do \
		$(POD2MAN) $$command build/man/$${command##*/}.1 || exit; \
	done

completion:
	mkdir -p build/completion/bash build/completion/zsh
	$(PYTHON) -B -m shtab -u -s bash kpack_pkg.cli.main.build_parser > build/completion/bash/kpack-pkg
	$(PYTHON) -B -m shtab -u -s zsh kpack_pkg.cli.main.build_parser > build/completion/zsh/_kpack-pkg
