/* The planes of packing.py, written and read a tile at a time. Reading is fused with the add. */
#include "kernel.h"

#define TILE 2048
#define ONES UINT64_C(0x0101010101010101)
/* Multiplying by this moves the low bit of byte `i` to bit `63 - i`, and bit `7 - i` to `8i + 7`. */
#define DIAGONAL UINT64_C(0x8040201008040201)

INLINE void write_plane(const uint8_t *restrict lanes, size_t n, size_t width, size_t done,
                        uint8_t *restrict out, size_t size) {
  if (size > width) return;
  for (size_t i = 0; i < n; i++) {
    uint64_t lane = load(lanes + i * width, width);
    store(out + i * size, size, width == 8 ? lane >> 8 * done : (uint32_t)lane >> 8 * done);
  }
}

INLINE void add_plane(uint8_t *restrict lanes, size_t n, size_t width, size_t done,
                      const uint8_t *restrict raw, size_t size, uint64_t flip) {
  if (size > width) return;
  for (size_t i = 0; i < n; i++) {
    uint64_t part = load(raw + i * size, size);
    part = width == 8 ? part << 8 * done : (uint32_t)part << 8 * done;
    store(lanes + i * width, width, load(lanes + i * width, width) + ((part ^ flip) - flip));
  }
}

/* Runs a statement for each plane of whole words, with its `size` as a constant. */
#define EACH_PLANE(statement)                                                                \
  size_t done = 0;                                                                           \
  _Pragma("GCC unroll 4") for (size_t size = 8; size; size /= 2) {                           \
    if (bits / 8 & size) { statement; done += size; }                                        \
  }

INLINE void pack_block(const uint8_t *lanes, size_t count, size_t width, size_t bits, uint8_t *out) {
  uint8_t top[TILE], *singles = out + bits / 8 * count;
  memset(singles, 0, (bits % 8 * count + 7) / 8);
  for (size_t start = 0; start < count; start += TILE) {
    size_t n = least(TILE, count - start);
    const uint8_t *from = lanes + start * width;
    EACH_PLANE(write_plane(from, n, width, done, out + done * count + start * size, size))
    if (bits % 8) write_plane(from, n, width, done, top, 1);
    for (size_t bit = 0; bit < bits % 8; bit++) {
      size_t at = bit * count + start, shift = at % 8, i = 0;
      for (; i + 8 <= n; i += 8) {
        unsigned byte = (unsigned)((load(top + i, 8) >> bit & ONES) * DIAGONAL >> 56);
        singles[(at + i) / 8] |= (uint8_t)(byte >> shift);
        if (shift) singles[(at + i) / 8 + 1] |= (uint8_t)(byte << (8 - shift));
      }
      for (; i < n; i++) singles[(at + i) / 8] |= (uint8_t)((top[i] >> bit & 1) << (7 - (at + i) % 8));
    }
  }
}

INLINE void add_block(uint8_t *lanes, size_t count, size_t width, size_t bits, const uint8_t *raw,
                      uint64_t flip) {
  uint8_t top[TILE];
  const uint8_t *singles = raw + bits / 8 * count;
  for (size_t start = 0; start < count; start += TILE) {
    size_t n = least(TILE, count - start);
    uint8_t *to = lanes + start * width;
    EACH_PLANE(add_plane(to, n, width, done, raw + done * count + start * size, size, flip))
    if (bits % 8 == 0) continue;
    memset(top, 0, n);
    for (size_t bit = 0; bit < bits % 8; bit++) {
      size_t at = bit * count + start, shift = at % 8, i = 0;
      for (; i + 8 <= n; i += 8) {
        const uint8_t *from = singles + (at + i) / 8;
        uint8_t byte = shift ? (uint8_t)(from[0] << shift | from[1] >> (8 - shift)) : from[0];
        store(top + i, 8, load(top + i, 8) | (byte * DIAGONAL >> 7 & ONES) << bit);
      }
      for (; i < n; i++) top[i] |= (uint8_t)((singles[(at + i) / 8] >> (7 - (at + i) % 8) & 1) << bit);
    }
    add_plane(to, n, width, done, top, 1, flip);
  }
}

#define EACH_BLOCK(block, packed, ...)                                              \
  for (size_t start = 0; start < count; start += PACKED_BLOCK) {                    \
    size_t n = least(PACKED_BLOCK, count - start);                                  \
    switch (width) {                                                                \
      case 1: block(lanes + start, n, 1, bits, packed, ##__VA_ARGS__); break;       \
      case 2: block(lanes + 2 * start, n, 2, bits, packed, ##__VA_ARGS__); break;   \
      case 4: block(lanes + 4 * start, n, 4, bits, packed, ##__VA_ARGS__); break;   \
      default: block(lanes + 8 * start, n, 8, bits, packed, ##__VA_ARGS__);         \
    }                                                                               \
  }                                                                                 \
  return 0;

INLINE size_t pack_body(const uint8_t *lanes, size_t count, size_t width, size_t bits, uint8_t *out) {
  EACH_BLOCK(pack_block, out + start / 8 * bits)
}

INLINE size_t add_packed_body(uint8_t *lanes, size_t count, size_t width, size_t bits,
                              const uint8_t *raw, int sign) {
  EACH_BLOCK(add_block, raw + start / 8 * bits, sign < 0 ? UINT64_MAX : 0)
}

FOR_EACH_LEVEL(pack, (const uint8_t *lanes, size_t count, size_t width, size_t bits, uint8_t *out),
               (lanes, count, width, bits, out))
FOR_EACH_LEVEL(add_packed,
               (uint8_t *lanes, size_t count, size_t width, size_t bits, const uint8_t *raw, int sign),
               (lanes, count, width, bits, raw, sign))
