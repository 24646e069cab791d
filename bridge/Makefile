# libhipkpack. Building it needs only a C compiler and libzstd's headers.
PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
BUILD ?= build
CFLAGS ?= -O2 -g
CLANG ?= clang-19
CLANG_TIDY ?= clang-tidy-19
PYTHON ?= .cache/venv/bin/python
FUZZ_SECONDS ?= 300
FUZZ_FLAGS ?= -max_total_time=$(FUZZ_SECONDS)

SONAME := libhipkpack.so.1
SOURCES := $(sort $(wildcard *.c))
HEADERS := $(wildcard *.h) gpus.inc
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o)
LANGUAGE := -std=gnu11 -D_GNU_SOURCE -Wall -Wextra -Wshadow -Wconversion -Wmissing-prototypes
# Other libraries hold pointers to our hooks, so we must never be unloaded.
LINK := -shared -Wl,-soname,$(SONAME),--version-script=exports.map,-z,nodelete,-z,relro,-z,now
# Before glibc 2.34, dlopen and the threads were in libraries of their own.
LIBRARIES := -lzstd -Wl,--push-state,--as-needed -ldl -lpthread -Wl,--pop-state

FUZZERS := marker archive variables
FUZZ_OBJECTS := $(SOURCES:%.c=$(BUILD)/%.fuzz.o)
FUZZ_COMPILE = $(CLANG) $(LANGUAGE) -Werror -I. -O1 -g -fsanitize=fuzzer,address,undefined \
	-fno-sanitize-recover=all

.PHONY: all install lint fuzz fuzzers clean

all: $(BUILD)/$(SONAME)

$(BUILD)/$(SONAME): $(OBJECTS) exports.map
	$(CC) $(CFLAGS) $(LINK) $(LDFLAGS) -o $@ $(OBJECTS) $(LIBRARIES)

$(BUILD)/%.o: %.c $(HEADERS)
	@mkdir -p $(@D)
	$(CC) $(LANGUAGE) $(CPPFLAGS) $(CFLAGS) -fPIC -fvisibility=hidden -c -o $@ $<

# Nothing is compiled against it, so it has no header and no libhipkpack.so.
install: all
	install -D -m 755 $(BUILD)/$(SONAME) "$(DESTDIR)$(LIBDIR)/$(SONAME)"

lint:
	printf '%s\n' $(SOURCES) $(FUZZERS:%=fuzz/%.c) | \
		xargs -P "$$(nproc)" -I FILE $(CLANG_TIDY) --quiet FILE -- $(LANGUAGE) -I.

fuzzers: $(FUZZERS:%=$(BUILD)/fuzz-%)

$(FUZZ_OBJECTS): $(BUILD)/%.fuzz.o: %.c $(HEADERS) fuzz/confine.h
	@mkdir -p $(@D)
	$(FUZZ_COMPILE) -include fuzz/confine.h -c -o $@ $<

$(BUILD)/fuzz-%: fuzz/%.c fuzz/serving.h $(FUZZ_OBJECTS)
	$(FUZZ_COMPILE) -o $@ $< $(FUZZ_OBJECTS) -lzstd

# Each corpus grows in $(BUILD), from seeds that fuzz/seeds.py writes.
fuzz: fuzzers
	cd .. && $(PYTHON) -B -m bridge.fuzz.seeds $(abspath $(BUILD))/corpus
	for name in $(FUZZERS); do \
		$(BUILD)/fuzz-$$name -close_fd_mask=2 -artifact_prefix=$(BUILD)/ $(FUZZ_FLAGS) \
			$(BUILD)/corpus/$$name || exit; \
	done

clean:
	rm -f $(OBJECTS) $(FUZZ_OBJECTS) $(BUILD)/$(SONAME) $(FUZZERS:%=$(BUILD)/fuzz-%)
	rm -rf $(BUILD)/corpus
	[ ! -d $(BUILD) ] || rmdir --ignore-fail-on-non-empty $(BUILD)
