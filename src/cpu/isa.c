// Which instruction sets this CPU has.
#include "cpu/isa.h"

#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "base/status.h"

static bool has_generic(void) { return true; }

#if defined(__x86_64__)
#include <cpuid.h>

// The built-in also checks that the operating system saves the registers. Older compilers' lacks F16C.
static bool has_avx2(void) {
  unsigned eax, ebx, ecx, edx;
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __get_cpuid(1, &eax, &ebx, &ecx, &edx) &&
         ecx & bit_F16C;
}

static bool has_avx512(void) {
#ifdef ANYDIM_EMULATE_AVX512
  return has_avx2();
#else
  return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
#endif
}

// AMD's cores multiply pairs of bf16 at twice their rate for f32. Intel's Sapphire Rapids does so at half of it.
static bool has_avx512bf16(void) {
#ifdef ANYDIM_EMULATE_AVX512
  return has_avx2();
#else
  return has_avx512() && __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd");
#endif
}

static const char *const names[] = {"generic", "avx2", "avx512", "avx512bf16"};
#elif defined(__aarch64__)
static bool has_neon(void) { return true; }

static const char *const names[] = {"generic", "neon"};
#else
static const char *const names[] = {"generic"};
#endif

// Each set needs all before it, so the available ones are the first few.
const char *anydim_available_isa(int index) {
  static bool (*const has[COUNT_OF(names)])(void) = {EACH_ISA(has)};
  return index >= 0 && index < COUNT_OF(names) && has[index]() ? names[index] : NULL;
}

static bool is_known(const char *name) {
  static const char *const known[] = {"generic", "avx2", "avx512", "avx512bf16", "neon"};
  for (int i = 0; i < COUNT_OF(known); i++)
    if (strcmp(name, known[i]) == 0) return true;
  return false;
}

anydim_status ad_choose_isa(anydim_context *context, const char *name) {
  const char *source = name ? "isa" : "ANYDIM_ISA";
  if (!name) {
    name = getenv(source);
    if (name && !name[0]) name = NULL;
  }
  if (name && !is_known(name))
    return fail(ANYDIM_INVALID, "%s is \"%.64s\", and must be generic, avx2, avx512, avx512bf16 or neon", source, name);
  for (int isa = 0; anydim_available_isa(isa); isa++) {
    context->isa = isa;
    context->isa_name = anydim_available_isa(isa);
    if (name && strcmp(name, context->isa_name) == 0) return ANYDIM_OK;
  }
  if (!name) return ANYDIM_OK;
  return fail(ANYDIM_UNSUPPORTED, "%s is \"%s\", which this CPU lacks%s: its best is %s", source, name,
              strcmp(name, "avx512bf16") == 0 ? " (only AMD's counts)" : "", context->isa_name);
}
