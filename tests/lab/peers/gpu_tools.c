// Stands in for NVML, and for a profiler that listens to NVTX. It is built against the toolkit's header for the latter.
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, NOT_FOUND = 6, EXCLUSIVE_PROCESS = 3, IDLE = 0x1, POWER_CAP = 0x4, HARDWARE_THERMAL = 0x40 };

int nvmlInit_v2(void) { return SUCCESS; }
int nvmlShutdown(void) { return SUCCESS; }

int nvmlDeviceGetHandleByPciBusId_v2(const char *id, void **card) {
  *card = NULL;
  return strcmp(id, "ffff:ff:00.0") == 0 ? SUCCESS : NOT_FOUND;
}

int nvmlDeviceGetComputeMode(void *card, int *mode) {
  *mode = getenv("CARD_IS_EXCLUSIVE") ? EXCLUSIVE_PROCESS : 0;
  return SUCCESS;
}

int nvmlDeviceGetClockInfo(void *card, int which, unsigned *megahertz) {
  *megahertz = (unsigned[]){1, 1410, 1593}[which];
  return SUCCESS;
}

int nvmlDeviceGetCurrentClocksThrottleReasons(void *card, unsigned long long *reasons) {
  *reasons = IDLE | POWER_CAP | HARDWARE_THERMAL;
  return SUCCESS;
}

// Steps by 3 J at every fourth reading.
int nvmlDeviceGetTotalEnergyConsumption(void *card, unsigned long long *millijoules) {
  static unsigned long long readings;
  *millijoules = ++readings / 4 * 3000;
  return SUCCESS;
}

static int log_range(const char *title) {
  FILE *log = fopen("ranges.log", "a");
  fprintf(log, "%s\n", title);
  return fclose(log);
}

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
  const NvtxExportTableCallbacks *callbacks = get_table(NVTX_ETID_CALLBACKS);
  NvtxFunctionTable functions;
  unsigned count;
  callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &functions, &count);
  *functions[NVTX_CBID_CORE_RangePushA] = (NvtxFunctionPointer)log_range;
  return 1;
}
