/* Bringing one code object of an archive into memory, and checking it. */
#pragma once

#include "archive.h"

/* It changes neither the archive nor the blob, so it needs no lock. */
fault payload_load(const struct archive *archive, const struct blob *blob, const uint8_t **code);
void payload_free(const struct archive *archive, const struct blob *blob, const uint8_t *code);
