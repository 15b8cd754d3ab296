/* A stand-in for libnvidia-ml.so.1 and libcuda.so.1, the only parts that the tests don't run for real.
 *
 * FAKE_NVML names a file with a line for each card, read anew on each call:
 *     name;memory in MB;MIG slices;id of a process on it, or 0[;percent busy;that process's MB]
 * A card whose name has "Mute" in it supports no reading, and one with 0 MB none of its memory.
 * A card named "Lost" has a handle that fails, "Gone" has no handle, and "Denied" is not permitted.
 * If FAKE_NVML_READINGS names a file, each reading of a card's load adds the card's digit to it.
 * CUDA's order is the reverse of the file's.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OK = 0, INVALID = 2, UNSUPPORTED = 3, DENIED = 4, NOT_FOUND = 6, TOO_SMALL = 7,
       NO_DRIVER = 9, LOST = 15 };
typedef struct { char name[80]; unsigned megabytes, slices, pid, load, used; } Card;
typedef struct { unsigned long long total, free, used; } Memory;
typedef struct { unsigned pid; unsigned long long memory; unsigned gpu, compute; } Process;
typedef uintptr_t Handle; /* 100 * (card + 1), plus 1 + the slice's slot for a slice */

#define CARD(handle) ((handle) / 100 - 1)
#define SLICE(handle) ((handle) % 100)

static unsigned read_cards(Card *cards) {
  unsigned n = 0;
  FILE *file = fopen(getenv("FAKE_NVML") ? getenv("FAKE_NVML") : "", "r");
  for (Card *c = cards; file && n < 16; c++, n++) {
    c->load = 91, c->used = 512;
    if (fscanf(file, " %79[^;];%u;%u;%u;%u;%u", c->name, &c->megabytes, &c->slices, &c->pid,
               &c->load, &c->used) < 4) break;
  }
  if (file) fclose(file);
  return n;
}
static unsigned count(void) { Card cards[16]; return read_cards(cards); }
static Card card(Handle h) { Card cards[16] = {0}; read_cards(cards); return cards[CARD(h)]; }
static int reading(Handle h, unsigned *out, unsigned value) {
  *out = value;
  return strstr(card(h).name, "Mute") ? UNSUPPORTED : OK;
}

int nvmlInitWithFlags(unsigned flags) { return count() ? OK : NO_DRIVER; }
int nvmlShutdown(void) { return OK; }
const char *nvmlErrorString(int code) { return "Stand-in error"; }
int nvmlSystemGetCudaDriverVersion(int *version) { *version = 12040; return OK; }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { snprintf(out, size, "580.0"); return OK; }
int nvmlDeviceGetCount_v2(unsigned *out) { *out = count(); return OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Handle *out) {
  *out = 100 * (index + 1);
  if (index >= count()) return INVALID;
  return !strcmp(card(*out).name, "Gone") ? LOST : !strcmp(card(*out).name, "Denied") ? DENIED : OK;
}
int nvmlDeviceGetName(Handle h, char *out, unsigned size) {
  snprintf(out, size, SLICE(h) ? "%s MIG 1g.5gb" : "%s", card(h).name);
  return OK;
}
int nvmlDeviceGetUUID(Handle h, char *out, unsigned size) {
  snprintf(out, size, "%s-%02x%02x0000-0000-0000-0000-000000000000", SLICE(h) ? "MIG" : "GPU",
           (unsigned)CARD(h), (unsigned)SLICE(h));
  return strcmp(card(h).name, "Lost") ? OK : LOST;
}
int nvmlDeviceGetMemoryInfo(Handle h, Memory *out) {
  out->total = (SLICE(h) ? 4864ULL : card(h).megabytes) << 20;
  out->used = (512ULL + card(h).used) << 20;
  out->free = out->total - out->used;
  return out->total ? OK : UNSUPPORTED;
}
int nvmlDeviceGetMigMode(Handle h, unsigned *current, unsigned *pending) {
  *current = *pending = 1;
  return card(h).slices ? OK : UNSUPPORTED;
}
int nvmlDeviceGetMaxMigDeviceCount(Handle h, unsigned *out) { *out = 7; return OK; }
int nvmlDeviceGetMigDeviceHandleByIndex(Handle h, unsigned slot, Handle *out) {
  *out = h + 1 + slot;
  return slot < card(h).slices ? OK : NOT_FOUND;
}
int nvmlDeviceGetUtilizationRates(Handle h, unsigned *out) {
  FILE *log = getenv("FAKE_NVML_READINGS") ? fopen(getenv("FAKE_NVML_READINGS"), "a") : NULL;
  if (log) fputc('0' + CARD(h), log), fclose(log);
  out[1] = 20;
  return SLICE(h) ? UNSUPPORTED : reading(h, out, card(h).load);
}
int nvmlDeviceGetPowerUsage(Handle h, unsigned *out) { return reading(h, out, 120000); }
int nvmlDeviceGetTemperature(Handle h, int sensor, unsigned *out) { return reading(h, out, 61); }
int nvmlDeviceGetComputeRunningProcesses_v3(Handle h, unsigned *room, Process *out) {
  unsigned pid = card(h).pid, given = *room;
  *room = pid != 0;
  if (pid && !given) return TOO_SMALL;
  if (pid) *out = (Process){pid, (unsigned long long)card(h).used << 20, 0, 0};
  return OK;
}
int nvmlDeviceGetGraphicsRunningProcesses_v3(Handle h, unsigned *room, Process *out) {
  *room = 0;
  return OK;
}

static int is_cuda_initialized;
int cuInit(unsigned flags) { is_cuda_initialized = 1; return OK; }
int cuDeviceGetCount(int *out) { *out = count(); return is_cuda_initialized ? OK : 3; }
int cuDeviceGet(int *out, int ordinal) { *out = count() - 1 - ordinal; return OK; }
int cuDeviceGetUuid(char *out, int device) { memset(out, 0, 16); out[0] = device; return OK; }
