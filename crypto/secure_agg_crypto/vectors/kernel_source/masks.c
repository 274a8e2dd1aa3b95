/* AES-256 in counter mode, added straight into the lanes. It uses the processor's AES
 * instructions alone, with no table, so its time does not depend on a key.
 *
 * A counter block is the segment, the block, zero, and a count from 2, each big-endian. */
#include "kernel.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>

#define AES __attribute__((target("aes,sse4.1")))
#define GROUP 8 /* Registers in flight, which hides the latency of a round. */

int best_level(void) {
  unsigned a, b, c = 0, d;
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("aes") || !__builtin_cpu_supports("sse4.1")) return PORTABLE;
  int vaes = __get_cpuid_count(7, 0, &a, &b, &c, &d) && c >> 9 & 1;
  if (!vaes || !__builtin_cpu_supports("avx2")) return AES_NI;
  int wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
             __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return wide ? VAES_512 : VAES_256;
}

/* Each word of a round key is the sum of the words up to it, two round keys back, and of `mixed`. */
AES static __m128i next_round_key(__m128i earlier, __m128i mixed) {
  earlier = _mm_xor_si128(earlier, _mm_slli_si128(earlier, 4));
  return _mm_xor_si128(_mm_xor_si128(earlier, _mm_slli_si128(earlier, 8)), mixed);
}

AES void expand_key(const uint8_t key[32], Schedule *schedule) {
  __m128i keys[15];
  memcpy(keys, key, 32);
  for (int round = 2; round < 15; round++) {
    __m128i assist = _mm_aeskeygenassist_si128(keys[round - 1], 0);
    __m128i constant = _mm_set1_epi32(1 << (round / 2 - 1));
    __m128i mixed = round % 2 ? _mm_shuffle_epi32(assist, 0xaa)
                              : _mm_xor_si128(_mm_shuffle_epi32(assist, 0xff), constant);
    keys[round] = next_round_key(keys[round - 2], mixed);
  }
  memcpy(schedule, keys, sizeof keys);
}

/* Defines a loop over whole groups of registers, in lanes of 1 to 8 bytes. `counter` holds its four
 * words in the processor's order, and `STEPS` numbers the blocks within a register. */
#define DEFINE_GROUPS(name, features, V, P, S, SPREAD, STEPS)                                     \
  __attribute__((target(features))) INLINE void name##_as(                                        \
      uint8_t *lanes, size_t size, size_t width, int adding, const Schedule *schedule,            \
      __m128i counter) {                                                                          \
    V swap = SPREAD(_mm_setr_epi8(3, 2, 1, 0, 7, 6, 5, 4, 11, 10, 9, 8, 15, 14, 13, 12));         \
    V step = SPREAD(_mm_setr_epi32(0, 0, 0, sizeof(V) / 16));                                     \
    V next = P##add_epi32(SPREAD(counter), STEPS), keys[15], x[GROUP];                            \
    for (int r = 0; r < 15; r++) keys[r] = SPREAD(_mm_loadu_si128((void *)schedule->rounds[r]));  \
    for (uint8_t *end = lanes + size; lanes < end; lanes += sizeof x) {                           \
      _Pragma("GCC unroll 8") for (int i = 0; i < GROUP; i++) {                                   \
        x[i] = P##xor_##S(P##shuffle_epi8(next, swap), keys[0]);                                  \
        next = P##add_epi32(next, step);                                                          \
      }                                                                                           \
      _Pragma("GCC unroll 13") for (int r = 1; r < 14; r++) {                                     \
        _Pragma("GCC unroll 8") for (int i = 0; i < GROUP; i++) x[i] = name##_round(x[i], keys[r]); \
      }                                                                                           \
      _Pragma("GCC unroll 8") for (int i = 0; i < GROUP; i++) {                                   \
        void *at = lanes + i * sizeof(V);                                                         \
        V a = P##loadu_##S(at), b = name##_last(x[i], keys[14]);                                  \
        switch (width) {                                                                          \
          case 1: a = adding ? P##add_epi8(a, b) : P##sub_epi8(a, b); break;                      \
          case 2: a = adding ? P##add_epi16(a, b) : P##sub_epi16(a, b); break;                    \
          case 4: a = adding ? P##add_epi32(a, b) : P##sub_epi32(a, b); break;                    \
          default: a = adding ? P##add_epi64(a, b) : P##sub_epi64(a, b);                          \
        }                                                                                         \
        P##storeu_##S(at, a);                                                                     \
      }                                                                                           \
    }                                                                                             \
  }                                                                                               \
  __attribute__((target(features))) static void name(uint8_t *lanes, size_t size, size_t width,   \
                                                     int adding, const Schedule *s, __m128i c) {  \
    switch (2 * width + !!adding) {                                                               \
      case 2: name##_as(lanes, size, 1, 0, s, c); break;                                          \
      case 3: name##_as(lanes, size, 1, 1, s, c); break;                                          \
      case 4: name##_as(lanes, size, 2, 0, s, c); break;                                          \
      case 5: name##_as(lanes, size, 2, 1, s, c); break;                                          \
      case 8: name##_as(lanes, size, 4, 0, s, c); break;                                          \
      case 9: name##_as(lanes, size, 4, 1, s, c); break;                                          \
      case 16: name##_as(lanes, size, 8, 0, s, c); break;                                         \
      default: name##_as(lanes, size, 8, 1, s, c);                                                \
    }                                                                                             \
  }

#define groups_128_round _mm_aesenc_si128
#define groups_128_last _mm_aesenclast_si128
#define groups_256_round _mm256_aesenc_epi128
#define groups_256_last _mm256_aesenclast_epi128
#define groups_512_round _mm512_aesenc_epi128
#define groups_512_last _mm512_aesenclast_epi128
DEFINE_GROUPS(groups_128, "aes,sse4.1", __m128i, _mm_, si128, UNWRAP, _mm_setzero_si128())
DEFINE_GROUPS(groups_256, "aes,vaes,avx2", __m256i, _mm256_, si256, _mm256_broadcastsi128_si256,
              _mm256_setr_epi32(0, 0, 0, 0, 0, 0, 0, 1))
DEFINE_GROUPS(groups_512, "aes,vaes,avx512f,avx512bw", __m512i, _mm512_, si512,
              _mm512_broadcast_i32x4,
              _mm512_set_epi32(3, 0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0))

#define LARGEST_GROUP (GROUP * 64)

static void groups(int level, uint8_t *lanes, size_t size, size_t width, int adding,
                   const Schedule *schedule, uint32_t segment, uint64_t start) {
  int block = (int)(uint32_t)(start / BLOCK_BYTES), count = 2 + (int)(start % BLOCK_BYTES / 16);
  __m128i counter = _mm_setr_epi32((int)segment, block, 0, count);
  (level == AES_NI ? groups_128 : level == VAES_256 ? groups_256 : groups_512)(
      lanes, size, width, adding, schedule, counter);
}

void mask_tile(int level, uint8_t *lanes, size_t size, size_t width, const Schedule *schedule,
               int adding, uint32_t segment, uint64_t start) {
  uint8_t spare[TILE_BYTES];
  size_t rest = size % LARGEST_GROUP, whole = size - rest;
  if (width == 16) { /* No vector instruction carries across 64 bits. */
    size_t padded = rest ? whole + LARGEST_GROUP : whole;
    memset(spare, 0, padded);
    groups(level, spare, padded, 8, 1, schedule, segment, start);
    for (size_t at = 0; at < size; at += 16) {
      unsigned __int128 value, mask;
      memcpy(&value, lanes + at, 16);
      memcpy(&mask, spare + at, 16);
      value += adding ? mask : -mask;
      memcpy(lanes + at, &value, 16);
    }
    return;
  }
  groups(level, lanes, whole, width, adding, schedule, segment, start);
  if (rest) {
    memset(spare, 0, LARGEST_GROUP);
    memcpy(spare, lanes + whole, rest);
    groups(level, spare, LARGEST_GROUP, width, adding, schedule, segment, start + whole);
    memcpy(lanes + whole, spare, rest);
  }
}

#else /* The module refuses to mask at the only level that there is. */

int best_level(void) { return PORTABLE; }
void expand_key(const uint8_t key[32], Schedule *schedule) { __builtin_trap(); }
void mask_tile(int level, uint8_t *lanes, size_t size, size_t width, const Schedule *schedule,
               int adding, uint32_t segment, uint64_t start) { __builtin_trap(); }

#endif
