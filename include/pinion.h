/*
 * Allocates from a Pinion memory resource in native code.
 *
 * In Java, RmmDeviceMemoryResource.getHandle() gives a number; pass it to
 * pinion_from_handle(). There is nothing to link. The pointer stays valid for
 * the life of the process: after the resource is closed, allocating fails and
 * freeing still works. Any thread may call any function.
 */
#ifndef PINION_H
#define PINION_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Every function but pinion_last_error() returns one of these. */
enum { PINION_OK = 0, PINION_OUT_OF_MEMORY = 1, PINION_FAILED = 2 };

/* Use the functions below. Later versions only add members at the end. */
typedef struct pinion_resource {
  uint64_t version;
  int64_t reserved;
  int (*allocate)(const struct pinion_resource*, size_t, void*, void**);
  int (*deallocate)(void*, void*);
  int (*allocate_pinned)(size_t, void**);
  int (*deallocate_pinned)(void*);
  const char* (*last_error)(void);
} pinion_resource;

/* NULL for the handle of a closed resource, which is 0. */
static inline const pinion_resource* pinion_from_handle(int64_t handle) {
  return (const pinion_resource*)(intptr_t)handle;
}

/* Stream 0 means what it means to CUDA in the including file. */
static inline void* pinion_stream_(void* stream) {
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
  if (stream == NULL) return (void*)2;
#endif
  return stream;
}

/*
 * Device memory, aligned to 256 bytes, for use in the order of a cudaStream_t.
 * Limits, tracking, logging and the Java event handler apply as they do in
 * Java. 0 bytes gives NULL.
 */
static inline int pinion_allocate(const pinion_resource* resource, size_t bytes, void* stream,
                                  void** pointer) {
  if (resource == NULL) return PINION_FAILED;
  return resource->allocate(resource, bytes, pinion_stream_(stream), pointer);
}

/* Frees after the work queued on the stream. An unknown pointer is an error. */
static inline int pinion_deallocate(const pinion_resource* resource, void* pointer, void* stream) {
  if (resource == NULL) return PINION_FAILED;
  return resource->deallocate(pointer, pinion_stream_(stream));
}

/* Pinned host memory, from the pools that Pinion's own copies use. */
static inline int pinion_allocate_pinned(const pinion_resource* resource, size_t bytes,
                                         void** pointer) {
  if (resource == NULL) return PINION_FAILED;
  return resource->allocate_pinned(bytes, pointer);
}

/* Frees at once: copies on the memory must have ended. */
static inline int pinion_deallocate_pinned(const pinion_resource* resource, void* pointer) {
  if (resource == NULL) return PINION_FAILED;
  return resource->deallocate_pinned(pointer);
}

/* Why this thread's last failed call failed; valid until its next failure. */
static inline const char* pinion_last_error(const pinion_resource* resource) {
  return resource == NULL ? "the memory resource is closed" : resource->last_error();
}

#ifdef __cplusplus
}
#endif

#endif
