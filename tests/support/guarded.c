// Maps each buffer between two unreadable pages, and pushes it against one of them.
#include "support/guarded.h"

#include <sys/mman.h>
#include <unistd.h>

static size_t page_bytes(void) { return (size_t)sysconf(_SC_PAGESIZE); }

static size_t whole_pages(size_t bytes) { return (bytes + page_bytes() - 1) / page_bytes() * page_bytes(); }

// Mapping and unmapping would take most of a small case's time, so released buffers are kept. There is a list for each
// number of pages, which is linked through the buffers' first bytes.
enum { MOST_KEPT_PAGES = 64 };
static _Thread_local void *kept[MOST_KEPT_PAGES + 1];

static void **list_for(size_t bytes) {
  const size_t pages = whole_pages(bytes) / page_bytes();
  return pages > 0 && pages <= MOST_KEPT_PAGES ? &kept[pages] : NULL;
}

static void *allocate_at_start(size_t bytes) {
  void **list = list_for(bytes);
  if (list && *list) {
    void *start = *list;
    *list = *(void **)start;
    return start;
  }
  const size_t mapped_bytes = whole_pages(bytes) + 2 * page_bytes();
  char *mapping = mmap(NULL, mapped_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  if (mapping == MAP_FAILED) return NULL;
  char *start = mapping + page_bytes(), *end = start + whole_pages(bytes);
  if (mprotect(mapping, page_bytes(), PROT_NONE) == 0 && mprotect(end, page_bytes(), PROT_NONE) == 0) return start;
  munmap(mapping, mapped_bytes);
  return NULL;
}

static void *allocate_at_end(size_t bytes) {
  char *start = allocate_at_start(bytes);
  return start ? start + (whole_pages(bytes) - bytes) : NULL;
}

static void release(void *data, size_t bytes) {
  char *start = (char *)data - (uintptr_t)data % page_bytes();
  void **list = list_for(bytes);
  if (list) {
    *(void **)start = *list;
    *list = start;
  } else {
    munmap(start - page_bytes(), whole_pages(bytes) + 2 * page_bytes());
  }
}

const conf_allocator guarded_before = {allocate_at_start, release};
const conf_allocator guarded_after = {allocate_at_end, release};
