// A stand-in for libamdhip64.so, under IREE's real HIP driver. Device memory is host memory, and
// every call is done at once. It reads and writes three files in the folder that it lies in:
//
//   gpus    one line per device, in HIP's order: the 16 digits of its UUID
//   faults  lines of `DEVICE KERNEL FAULT`. DEVICE is an ordinal and KERNEL the start of a name,
//           or * for any. FAULT is one of those in `inject`. With a ! after it, the device keeps
//           that fault for every later kernel, in any process.
//   log     gains `open DEVICE` and `launch DEVICE KERNEL`
//
// It cannot execute GPU code. It knows a few elementwise kernels by name: see `compute`.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK = 0, NO_MEMORY = 2, NO_DEVICE = 100, NO_BINARY = 209, NOT_FOUND = 500, NOT_READY = 600,
       ILLEGAL_ADDRESS = 700, LAUNCH_FAILURE = 719 };

static int opened;
static __thread void *context;

static FILE *file(const char *name, const char *mode) {
  Dl_info self;
  char path[4096];
  dladdr((void *)file, &self);
  snprintf(path, sizeof path, "%.*s/%s", (int)(strrchr(self.dli_fname, '/') - self.dli_fname), self.dli_fname, name);
  return fopen(path, mode);
}

#define APPEND(name, ...)             \
  do {                                \
    FILE *stream = file(name, "a");   \
    fprintf(stream, __VA_ARGS__);     \
    fclose(stream);                   \
  } while (0)

static int starts_with(const char *text, const char *start) { return !strncmp(text, start, strlen(start)); }

// ---- Faults, as ROCm 7 has them and in its words. The launch succeeds, and the process is aborted
// only under HIP_SKIP_ABORT_ON_GPU_ERROR=0. Otherwise every later call fails, and nothing is printed
// unless the fault is a queue's. Words in a fault's name vary that:
//
//   +no-abort  the variable is ignored
//   +late      calls fail only from the first wait on, as for a kernel that runs a while

static volatile int sticky, pending;
#define HEALTHY if (sticky) return sticky

static int gpu_fault(const char *fault, const char *line) {
  const char *skip = getenv("HIP_SKIP_ABORT_ON_GPU_ERROR");
  int aborts = skip && !atoi(skip) && !strstr(fault, "+no-abort");
  if (aborts || starts_with(fault, "queue-error")) fprintf(stderr, "%s\n", line);
  if (aborts) abort();
  *(strstr(fault, "+late") ? &pending : &sticky) = ILLEGAL_ADDRESS;
  return OK;
}

static int wait_for_gpu(void) {
  if (pending) sticky = pending;
  return sticky;
}

static int inject(const char *fault) {
  if (starts_with(fault, "hang"))
    return gpu_fault(fault, "HW Exception by GPU node-2 (Agent handle: 0x55d0c0de0000) reason :GPU Hang");
  if (starts_with(fault, "ecc"))
    return gpu_fault(fault, "HW Exception by GPU node-2 (Agent handle: 0x55d0c0de0000) reason :ECC");
  if (starts_with(fault, "bad-address"))
    return gpu_fault(fault, "Memory access fault by GPU node-2 (Agent handle: 0x55d0c0de0000) on address "
                            "0x7f0000001000. Reason: Page not present or supervisor privilege.");
  if (starts_with(fault, "queue-error"))
    return gpu_fault(fault, ":0:rocdevice.cpp            :2984: 1234567890 us: [pid:7 tid:0x7f00] Callback: Queue "
                            "0x7f0000200000 aborting with error : HSA_STATUS_ERROR_ILLEGAL_INSTRUCTION: The agent "
                            "attempted to execute an illegal shader instruction. code: 0x2a");
  if (starts_with(fault, "stall")) sleep(600);
  if (starts_with(fault, "launch-failure")) return LAUNCH_FAILURE;
  if (starts_with(fault, "no-device")) return NO_DEVICE;
  if (starts_with(fault, "no-binary")) return NO_BINARY;
  if (starts_with(fault, "no-memory")) return NO_MEMORY;
  return OK;
}

// Faults whose names start with `no-` strike as a kernel is loaded, and the others as it is launched.
static int strike(const char *kernel, int is_launch) {
  char device[16], name[256], fault[64];
  int found = 0;
  FILE *faults = file("faults", "r");
  while (faults && !found && fscanf(faults, "%15s %255s %63s", device, name, fault) == 3)
    found = (*device == '*' || atoi(device) == opened) && (*name == '*' || starts_with(kernel, name)) &&
            is_launch != starts_with(fault, "no-");
  if (faults) fclose(faults);
  if (found && strchr(fault, '!')) APPEND("faults", "%d * %.*s\n", opened, (int)strlen(fault) - 1, fault);
  return found ? inject(fault) : OK;
}

const char *hipGetErrorName(int code) {
  switch (code) {
    case NO_MEMORY: return "hipErrorOutOfMemory";
    case NO_DEVICE: return "hipErrorNoDevice";
    case NO_BINARY: return "hipErrorNoBinaryForGpu";
    case NOT_FOUND: return "hipErrorNotFound";
    case ILLEGAL_ADDRESS: return "hipErrorIllegalAddress";
    case LAUNCH_FAILURE: return "hipErrorLaunchFailure";
    default: return "hipErrorUnknown";
  }
}
const char *hipGetErrorString(int code) { return code == NO_MEMORY ? "out of memory" : "said by the stand-in"; }

// ---- Devices

static int read_gpus(int wanted, char *uuid) {
  char line[64];
  int count = 0;
  FILE *gpus = file("gpus", "r");
  for (; fscanf(gpus, "%63s", line) == 1; count++)
    if (count == wanted) strncpy(uuid, line, 16);
  fclose(gpus);
  return count;
}

int hipGetDeviceCount(int *count) { HEALTHY; return (*count = read_gpus(-1, NULL)) ? OK : NO_DEVICE; }
int hipDeviceGet(int *device, int ordinal) { return *device = ordinal, OK; }
int hipDeviceGetUuid(char *uuid, int device) { return read_gpus(device, uuid), OK; }
int hipDeviceGetName(char *name, int size, int device) { return snprintf(name, size, "Stand-in %d", device), OK; }
int hipDeviceGetAttribute(int *value, int attribute, int device) { return *value = 1 << 16, OK; }
int hipDevicePrimaryCtxRetain(void **out, int device) {
  APPEND("log", "open %d\n", opened = device);
  return *out = &opened, OK;
}
int hipCtxSetCurrent(void *to) { HEALTHY; return context = to, OK; }
int hipCtxGetCurrent(void **out) { HEALTHY; return *out = context, OK; }

// ---- Memory

int hipMalloc(void **out, size_t size) { HEALTHY; return posix_memalign(out, 256, size + 1) ? NO_MEMORY : OK; }
int hipFree(void *memory) { HEALTHY; return free(memory), OK; }
int hipMemcpy(void *to, const void *from, size_t size) { HEALTHY; return memmove(to, from, size), OK; }
int hipMemset(void *to, int byte, size_t size) { HEALTHY; return memset(to, byte, size), OK; }
int hipMemsetD16Async(uint16_t *to, uint16_t value, size_t count) {
  while (count--) to[count] = value;
  return OK;
}
int hipMemsetD32Async(uint32_t *to, uint32_t value, size_t count) {
  while (count--) to[count] = value;
  return OK;
}
int hipHostGetDevicePointer(void **out, void *memory) { HEALTHY; return *out = memory, OK; }

// ---- Kernels

// `double` adds its argument to itself, and `square` and `control` multiply it by itself. Any other
// elementwise kernel of 32-bit values copies it. The rest do nothing.
static void compute(const char *name, void **arguments) {
  const char *shape = strstr(name, "_elementwise_");
  if (!shape || !strstr(shape, "32")) return;
  size_t count = 1;
  char *end = (char *)shape + strlen("_elementwise");
  do count *= strtoul(end + 1, &end, 10);
  while (*end == 'x');
  union { float f; int32_t i; } *in = *(void **)arguments[0], *out = *(void **)arguments[1];
  int is_square = starts_with(name, "square") || starts_with(name, "control");
  for (size_t at = 0; at < count; at++) {
    if (strstr(end, "i32")) out[at].i = in[at].i * (is_square ? in[at].i : starts_with(name, "double") ? 2 : 1);
    else out[at].f = in[at].f * (is_square ? in[at].f : starts_with(name, "double") ? 2 : 1);
  }
}

int hipModuleGetFunction(char **out, void *module, const char *name) { return *out = strdup(name), strike(name, 0); }
int hipModuleGetGlobal() { return NOT_FOUND; }
int hipFuncGetAttribute(int *value) { return *value = 0, OK; }
int hipModuleLaunchKernel(const char *name, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                          unsigned block_y, unsigned block_z, unsigned shared, void *stream, void **arguments) {
  HEALTHY;
  APPEND("log", "launch %d %s\n", opened, name);
  if (getenv("AMD_LOG_LEVEL")) fprintf(stderr, ":3:rocvirtual.cpp:0: 1 us:  ShaderName : %s\n", name);
  int status = strike(name, 1);
  if (status == OK) compute(name, arguments);
  return status;
}
int hipLaunchHostFunc(void *stream, void (*function)(void *), void *data) { HEALTHY; return function(data), OK; }

// ---- Streams. IREE's second one is for allocations. Like a real one it may lag behind the first,
// so what is recorded on it is not ready until something waits for it.

int hipStreamCreateWithFlags(intptr_t *out) {
  static intptr_t streams;
  return *out = ++streams, OK;
}
int hipEventCreate(int **out) { HEALTHY; return *out = calloc(1, sizeof **out), OK; }
int hipEventRecord(int *lags, intptr_t stream) { HEALTHY; return *lags = stream % 2 == 0, OK; }
int hipEventQuery(int *lags) { HEALTHY; return *lags || pending ? NOT_READY : OK; }
int hipEventSynchronize(int *lags) { return *lags = 0, wait_for_gpu(); }
int hipStreamWaitEvent(intptr_t stream, int *lags) { HEALTHY; return *lags = 0, OK; }

// ---- All else that the driver looks up

static int succeed() { return sticky; }
static int make_handle(void **out) { return *out = &opened, OK; }
#define SAME_AS(function, name) int name() __attribute__((alias(#function)));
#define NOTHING(a, b, c) SAME_AS(succeed, a) SAME_AS(succeed, b) SAME_AS(succeed, c)

SAME_AS(hipMalloc, hipHostMalloc)
SAME_AS(hipMalloc, hipMallocAsync)
SAME_AS(hipMalloc, hipMallocFromPoolAsync)
SAME_AS(hipMalloc, hipMallocManaged)
SAME_AS(hipFree, hipFreeAsync)
SAME_AS(hipFree, hipHostFree)
SAME_AS(hipMemcpy, hipMemcpyAsync)
SAME_AS(hipMemcpy, hipMemcpyHtoDAsync)
SAME_AS(hipMemset, hipMemsetAsync)
SAME_AS(hipMemset, hipMemsetD8Async)
SAME_AS(hipCtxSetCurrent, hipCtxPushCurrent)
SAME_AS(hipEventCreate, hipEventCreateWithFlags)
SAME_AS(hipFree, hipEventDestroy)
SAME_AS(make_handle, hipMemPoolCreate)
SAME_AS(make_handle, hipModuleLoadData)
SAME_AS(make_handle, hipModuleLoadDataEx)
NOTHING(hipInit, hipSetDevice, hipGetLastError)
NOTHING(hipCtxPopCurrent, hipDevicePrimaryCtxRelease, hipGetDeviceProperties)
NOTHING(hipDeviceCanAccessPeer, hipDeviceEnablePeerAccess, hipMemPrefetchAsync)
SAME_AS(wait_for_gpu, hipStreamSynchronize)
SAME_AS(succeed, hipStreamDestroy)
SAME_AS(succeed, hipModuleUnload)
NOTHING(hipHostRegister, hipHostUnregister, hipFuncSetAttribute)
NOTHING(hipMemPoolDestroy, hipMemPoolGetAttribute, hipMemPoolSetAttribute)
NOTHING(hipMemPoolTrimTo, hipLaunchKernel, hipGraphLaunch)
NOTHING(hipGraphCreate, hipGraphDestroy, hipGraphInstantiate)
NOTHING(hipGraphAddEmptyNode, hipGraphAddEventRecordNode, hipGraphAddKernelNode)
NOTHING(hipGraphAddMemsetNode, hipGraphExecDestroy, hipEventElapsedTime)
