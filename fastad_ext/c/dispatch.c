/* Run-time detection of the ISAs that the CPU and the operating system support. */
#include "kernels.h"

#if defined(FA_X86) && defined(_MSC_VER)
#include <intrin.h>

/* Tests feature bits of CPUID leaf 7, and the XCR0 bits of the registers that the OS must save. */
static int has_cpu_features(unsigned ebx_mask, unsigned ecx_mask, unsigned xcr0_mask)
{
    int info[4];
    __cpuid(info, 0);
    if (info[0] < 7)
        return 0;
    __cpuid(info, 1);
    if (!(info[2] & 1 << 27) || (_xgetbv(0) & xcr0_mask) != xcr0_mask)
        return 0;
    __cpuidex(info, 7, 0);
    return ((unsigned)info[1] & ebx_mask) == ebx_mask && ((unsigned)info[2] & ecx_mask) == ecx_mask;
}
#define HAS_AVX2 has_cpu_features(1u << 5, 0, 0x06)
#define HAS_AVX512 has_cpu_features(1u << 16 | 1u << 30 | 1u << 31, 1u << 11, 0xe6)
#else
#define HAS_AVX2 __builtin_cpu_supports("avx2")
#define HAS_AVX512                                                              \
    (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") && \
     __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni"))
#endif

int fa_list_supported_isas(const FaKernels *tables[FA_MAX_ISAS])
{
    int count = 0;
    tables[count++] = &fa_portable;
#if defined(FA_X86)
    if (HAS_AVX2) {
        tables[count++] = &fa_avx2;
        if (HAS_AVX512)
            tables[count++] = &fa_avx512;
    }
#elif defined(FA_ARM)
    tables[count++] = &fa_neon;
#endif
    return count;
}
