/* Bringing an archive's code objects into memory. */
#pragma once

#include "archive.h"
#include "space.h"

/* Give a `code` to each blob that is wanted and has none. After a fault, none may be used. */
fault payload_load(struct archive *archive, struct space *space);
