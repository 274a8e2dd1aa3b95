/* The module `_kernel`. Python checks its callers' input and words the errors; the checks here only
 * see to it that no call can reach outside a buffer. */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>

#include "kernel.h"

#define KEYS_AT_ONCE 64
#define MAX_REACH (INT64_C(1) << 50)

static int top_level;

static int is_level(int level, int lowest) { return lowest <= level && level <= top_level; }

static int has_lanes(const Py_buffer *buffer, Py_ssize_t width, Py_ssize_t widest) {
  return 0 < width && width <= widest && !(width & (width - 1)) && buffer->len % width == 0;
}

static int has_floats(const Py_buffer *buffer, Py_ssize_t size) {
  return size >= 4 && has_lanes(buffer, size, 8);
}

/* No ring has lanes more than twice as wide as itself, unless they are single bytes. */
static int has_ring(const Py_buffer *lanes, Py_ssize_t width, Py_ssize_t bits) {
  return has_lanes(lanes, width, 8) && bits >= (width > 1 ? 4 * width : 1) && bits <= 8 * width;
}

static int is_packing(const Py_buffer *lanes, Py_ssize_t width, Py_ssize_t bits, const Py_buffer *raw) {
  if (!has_ring(lanes, width, bits)) return 0;
  Py_ssize_t count = lanes->len / width;
  return raw->len == count / 8 * bits + (count % 8 * bits + 7) / 8;
}

/* Releases the buffers, and returns the count, None for a negative one, or the error. */
static PyObject *finish(int valid, Py_ssize_t count, Py_buffer *buffers, int held) {
  while (held--) PyBuffer_Release(buffers + held);
  if (!valid) return PyErr_Format(PyExc_ValueError, "the kernel's arguments do not fit together");
  return count < 0 ? Py_BuildValue("") : PyLong_FromSsize_t(count);
}

#define UNLOCKED(statement) \
  if (valid) { Py_BEGIN_ALLOW_THREADS statement; Py_END_ALLOW_THREADS }

static void mask_all(int level, uint8_t *lanes, size_t size, size_t width, const uint8_t *keys,
                     size_t count, size_t adding, uint32_t segment, uint64_t offset) {
  Schedule schedules[KEYS_AT_ONCE];
  for (size_t first = 0; first < count; first += KEYS_AT_ONCE) {
    size_t n = least(KEYS_AT_ONCE, count - first);
    for (size_t k = 0; k < n; k++) expand_key(keys + 32 * (first + k), schedules + k);
    for (size_t start = 0; start < size; start += TILE_BYTES) {
      for (size_t k = 0; k < n; k++) {
        mask_tile(level, lanes + start, least(TILE_BYTES, size - start), width, schedules + k,
                  first + k < adding, segment, offset + start);
      }
    }
  }
}

static PyObject *py_add_masks(PyObject *self, PyObject *args) {
  int level;
  Py_buffer b[2];
  Py_ssize_t width, adding;
  long long segment, block;
  if (!PyArg_ParseTuple(args, "iw*ny*nLL", &level, b, &width, b + 1, &adding, &segment, &block)) return NULL;
  int valid = is_level(level, AES_NI) && has_lanes(b, width, 16) && b[1].len % 32 == 0 &&
              0 <= adding && adding <= b[1].len / 32 && 0 <= segment && segment <= UINT32_MAX &&
              0 <= block && block <= UINT32_MAX - b[0].len / BLOCK_BYTES;
  UNLOCKED(mask_all(level, b[0].buf, b[0].len, width, b[1].buf, b[1].len / 32, adding,
                    (uint32_t)segment, (uint64_t)block * BLOCK_BYTES))
  return finish(valid, -1, b, 2);
}

static PyObject *py_count_beyond(PyObject *self, PyObject *args) {
  int level;
  Py_buffer b[1];
  Py_ssize_t size, count = 0;
  double bound;
  if (!PyArg_ParseTuple(args, "iy*nd", &level, b, &size, &bound)) return NULL;
  int valid = is_level(level, PORTABLE) && has_floats(b, size);
  UNLOCKED(count = count_beyond(level, b[0].buf, b[0].len / size, size, bound))
  return finish(valid, count, b, 1);
}

static PyObject *py_to_lanes(PyObject *self, PyObject *args) {
  int level;
  Py_buffer b[3];
  Py_ssize_t size, width, faults = 0;
  long long reach, offset;
  Schedule schedule;
  Rounding how;
  if (!PyArg_ParseTuple(args, "iy*nw*nddLLy*", &level, b, &size, b + 1, &width, &how.bound,
                        &how.scale, &reach, &offset, b + 2)) return NULL;
  int valid = is_level(level, b[2].len ? AES_NI : PORTABLE) && has_floats(b, size) &&
              has_lanes(b + 1, width, 8) && b[0].len / size == b[1].len / width &&
              (b[2].len == 0 || b[2].len == 32) && 0 <= offset && offset <= reach &&
              reach <= MAX_REACH;
  how.reach = reach, how.offset = offset, how.dither = b[2].len ? &schedule : NULL;
  if (valid && how.dither) expand_key(b[2].buf, &schedule);
  UNLOCKED(faults = to_lanes(level, b[0].buf, b[0].len / size, size, b[1].buf, width, &how))
  return finish(valid, faults, b, 3);
}

static PyObject *py_pack(PyObject *self, PyObject *args) {
  int level;
  Py_buffer b[2];
  Py_ssize_t width, bits;
  if (!PyArg_ParseTuple(args, "iy*nnw*", &level, b, &width, &bits, b + 1)) return NULL;
  int valid = is_level(level, PORTABLE) && is_packing(b, width, bits, b + 1);
  UNLOCKED(pack(level, b[0].buf, b[0].len / width, width, bits, b[1].buf))
  return finish(valid, -1, b, 2);
}

/* A block's bytes end before the next block's lanes start. */
static void pack_over(int level, uint8_t *lanes, size_t count, size_t width, size_t bits, uint8_t *spare) {
  for (size_t start = 0; start < count && bits < 8 * width; start += PACKED_BLOCK) {
    size_t n = least(PACKED_BLOCK, count - start);
    pack(level, lanes + start * width, n, width, bits, spare);
    memcpy(lanes + start / 8 * bits, spare, (n * bits + 7) / 8);
  }
}

static PyObject *py_pack_over(PyObject *self, PyObject *args) {
  int level;
  Py_buffer b[1];
  Py_ssize_t width, bits;
  if (!PyArg_ParseTuple(args, "iw*nn", &level, b, &width, &bits)) return NULL;
  int valid = is_level(level, PORTABLE) && has_ring(b, width, bits);
  uint8_t *spare = valid ? PyMem_Malloc(least(b[0].len, PACKED_BLOCK * width)) : NULL;
  if (valid && !spare) return PyBuffer_Release(b), PyErr_NoMemory();
  UNLOCKED(pack_over(level, b[0].buf, b[0].len / width, width, bits, spare))
  PyMem_Free(spare);
  return finish(valid, -1, b, 1);
}

static PyObject *py_add_packed(PyObject *self, PyObject *args) {
  int level, sign;
  Py_buffer b[2];
  Py_ssize_t width, bits;
  if (!PyArg_ParseTuple(args, "iw*nny*i", &level, b, &width, &bits, b + 1, &sign)) return NULL;
  int valid = is_level(level, PORTABLE) && is_packing(b, width, bits, b + 1);
  UNLOCKED(add_packed(level, b[0].buf, b[0].len / width, width, bits, b[1].buf, sign))
  return finish(valid, -1, b, 2);
}

static PyObject *py_scale_and_flip(PyObject *self, PyObject *args) {
  int level;
  Py_buffer b[2];
  double scale;
  if (!PyArg_ParseTuple(args, "iw*dy*", &level, b, &scale, b + 1)) return NULL;
  int valid = is_level(level, PORTABLE) && has_floats(b, 8) && b[1].len >= (b[0].len / 8 + 7) / 8;
  UNLOCKED(scale_and_flip(level, b[0].buf, b[0].len / 8, scale, b[1].buf))
  return finish(valid, -1, b, 2);
}

static PyObject *py_multiply(PyObject *self, PyObject *args) {
  int level;
  Py_buffer b[3];
  Py_ssize_t order;
  if (!PyArg_ParseTuple(args, "iy*y*nw*", &level, b, b + 1, &order, b + 2)) return NULL;
  int valid = is_level(level, PORTABLE) && 0 < order && order <= 4096 &&
              b[1].len == 8 * order * order && b[0].len % (8 * order) == 0 && b[2].len == b[0].len;
  UNLOCKED(multiply(level, b[0].buf, b[0].len / 8 / order, b[1].buf, order, b[2].buf))
  return finish(valid, -1, b, 3);
}

static PyObject *py_look_up(PyObject *self, PyObject *args) {
  int level, first;
  Py_buffer b[4];
  Schedule schedule;
  if (!PyArg_ParseTuple(args, "iy*y*y*iw*", &level, b, b + 1, b + 2, &first, b + 3)) return NULL;
  int valid = is_level(level, AES_NI) && b[0].len == 32 && b[1].len == 4 << GUIDE_BITS &&
              b[2].len > 0 && has_lanes(b + 2, 4, 4) && has_lanes(b + 3, 4, 4);
  if (valid) expand_key(b[0].buf, &schedule);
  UNLOCKED(look_up(level, &schedule, b[1].buf, b[2].buf, b[2].len / 4, first, b[3].buf, b[3].len / 4))
  return finish(valid, -1, b, 4);
}

static int has_rows(const Py_buffer *matrix, Py_ssize_t size, Py_ssize_t rows) {
  return has_floats(matrix, size) && rows > 0 && matrix->len / size % rows == 0;
}

static PyObject *py_add_squares(PyObject *self, PyObject *args) {
  int level;
  Py_buffer b[2];
  Py_ssize_t size;
  if (!PyArg_ParseTuple(args, "iy*nw*", &level, b, &size, b + 1)) return NULL;
  Py_ssize_t rows = b[1].len / (8 * PARTIAL_SUMS);
  int valid = is_level(level, PORTABLE) && has_rows(b, size, rows) && b[1].len % (8 * PARTIAL_SUMS) == 0;
  UNLOCKED(add_squares(level, b[0].buf, rows, b[0].len / size / rows, size, b[1].buf))
  return finish(valid, -1, b, 2);
}

static PyObject *py_add_scaled(PyObject *self, PyObject *args) {
  int level;
  Py_buffer b[3];
  Py_ssize_t size;
  if (!PyArg_ParseTuple(args, "iy*ny*w*", &level, b, &size, b + 1, b + 2)) return NULL;
  Py_ssize_t rows = b[1].len / 8, columns = b[2].len / 8;
  int valid = is_level(level, PORTABLE) && has_rows(b, size, rows) && has_floats(b + 1, 8) &&
              has_lanes(b + 2, 8, 8) && b[0].len / size / rows == columns;
  UNLOCKED(add_scaled(level, b[0].buf, rows, columns, size, b[1].buf, b[2].buf))
  return finish(valid, -1, b, 3);
}

/* Whether the buffers hold whole field elements, and at least one each. */
static int have_elements(const Py_buffer *buffers, int count) {
  while (count--) if (!buffers[count].len || buffers[count].len % 16) return 0;
  return 1;
}

static PyObject *py_field_count_beyond(PyObject *self, PyObject *args) {
  int wide;
  Py_buffer b[1];
  Py_ssize_t count = 0;
  if (!PyArg_ParseTuple(args, "py*", &wide, b)) return NULL;
  int valid = have_elements(b, 1);
  UNLOCKED(count = field_count_beyond(wide, b[0].buf, b[0].len / 16))
  return finish(valid, count, b, 1);
}

static PyObject *py_field_pair(PyObject *self, PyObject *args) {
  int wide, operation;
  Py_buffer b[3];
  if (!PyArg_ParseTuple(args, "piy*y*w*", &wide, &operation, b, b + 1, b + 2)) return NULL;
  int valid = have_elements(b, 3) && FIELD_ADD <= operation && operation <= FIELD_MULTIPLY &&
              (b[1].len == b[0].len || b[1].len == 16) && b[2].len == b[0].len;
  UNLOCKED(field_pair(wide, operation, b[0].buf, b[0].len / 16, b[1].buf, b[1].len > 16, b[2].buf))
  return finish(valid, -1, b, 3);
}

static PyObject *py_field_dot(PyObject *self, PyObject *args) {
  int wide;
  Py_buffer b[3];
  if (!PyArg_ParseTuple(args, "py*y*w*", &wide, b, b + 1, b + 2)) return NULL;
  int valid = have_elements(b, 3) && b[0].len % b[2].len == 0;
  Py_ssize_t columns = valid ? b[0].len / b[2].len : 0, whole = b[1].len == b[0].len;
  valid = valid && (whole || b[1].len == 16 * columns);
  UNLOCKED(field_dot(wide, b[0].buf, b[2].len / 16, columns, b[1].buf, whole * columns, b[2].buf))
  return finish(valid, -1, b, 3);
}

static PyObject *py_field_combine(PyObject *self, PyObject *args) {
  int wide;
  Py_buffer b[3];
  if (!PyArg_ParseTuple(args, "py*y*w*", &wide, b, b + 1, b + 2)) return NULL;
  int valid = have_elements(b, 3) && b[0].len % b[1].len == 0 && b[0].len / b[1].len == b[2].len / 16;
  UNLOCKED(field_combine(wide, b[0].buf, b[1].len / 16, b[2].len / 16, b[1].buf, b[2].buf))
  return finish(valid, -1, b, 3);
}

static PyObject *py_field_powers(PyObject *self, PyObject *args) {
  int wide;
  Py_buffer b[2];
  if (!PyArg_ParseTuple(args, "py*w*", &wide, b, b + 1)) return NULL;
  int valid = have_elements(b, 2) && b[1].len % b[0].len == 0;
  UNLOCKED(field_powers(wide, b[0].buf, b[0].len / 16, b[1].len / b[0].len, b[1].buf))
  return finish(valid, -1, b, 2);
}

static PyObject *py_field_transform(PyObject *self, PyObject *args) {
  int wide;
  Py_buffer b[3];
  if (!PyArg_ParseTuple(args, "pw*y*y*", &wide, b, b + 1, b + 2)) return NULL;
  Py_ssize_t rows = b[1].len / 16;
  int valid = have_elements(b, 2) && !(rows & (rows - 1)) && b[0].len % b[1].len == 0 &&
              (b[2].len == 0 || b[2].len == b[1].len);
  Py_ssize_t columns = valid ? b[0].len / b[1].len : 0;
  uint8_t *spare = valid ? PyMem_Malloc(b[1].len * (2 + least(FIELD_STRIP, columns))) : NULL;
  if (valid && !spare) return Py_DecRef(finish(1, -1, b, 3)), PyErr_NoMemory();
  UNLOCKED(field_transform(wide, b[0].buf, rows, columns, b[1].buf, b[2].len ? b[2].buf : NULL, spare))
  PyMem_Free(spare);
  return finish(valid, -1, b, 3);
}

#define METHOD(name) {#name, py_##name, METH_VARARGS, NULL}
static PyMethodDef methods[] = {
    METHOD(add_masks), METHOD(count_beyond),   METHOD(to_lanes), METHOD(pack), METHOD(add_packed),
    METHOD(multiply),  METHOD(scale_and_flip), METHOD(look_up),  METHOD(pack_over),
    METHOD(add_squares), METHOD(add_scaled),   METHOD(field_count_beyond), METHOD(field_pair),
    METHOD(field_dot), METHOD(field_combine),  METHOD(field_powers), METHOD(field_transform), {NULL},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_kernel", NULL, 0, methods};

PyMODINIT_FUNC PyInit__kernel(void) {
  top_level = best_level();
  PyObject *all = Py_BuildValue("(ssss)", "portable", "aes-ni", "vaes-256", "vaes-512");
  PyObject *levels = all ? PyTuple_GetSlice(all, 0, top_level + 1) : NULL;
  PyObject *module = levels ? PyModule_Create(&definition) : NULL;
  if (module && PyModule_AddObjectRef(module, "LEVELS", levels) < 0) Py_CLEAR(module);
  Py_XDECREF(all);
  Py_XDECREF(levels);
  return module;
}
