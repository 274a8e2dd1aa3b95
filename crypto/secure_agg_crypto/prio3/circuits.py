"""The five validity circuits (the draft's "Variants")."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from secure_agg_crypto.errors import InputError
from secure_agg_crypto.prio3.field import FIELD64, FIELD128, Elements, Field, zeros
from secure_agg_crypto.prio3.flp import Valid
from secure_agg_crypto.prio3.gadgets import BitCheck, ParallelSum

Numbers = NDArray[np.uint64]


class RangeChecked:
    """Integers up to `largest` as bits, whose weights are powers of two but for the last."""

    def __init__(self, field: Field, largest: int) -> None:
        self.bits, self._field = largest.bit_length(), field
        self._rest = (1 << self.bits - 1) - 1
        self._last_weight = largest - self._rest
        self._weights = field.of([*(1 << i for i in range(self.bits - 1)), self._last_weight])

    def encode(self, numbers: Numbers) -> Elements:
        last = (numbers > self._rest).astype(np.uint64)
        rest = (numbers - last * np.uint64(self._last_weight)).astype("<u8")
        meas = zeros(len(numbers), self.bits)
        octets = rest.view(np.uint8).reshape(-1, 8)
        meas[:, :-1, 0] = np.unpackbits(octets, axis=1, bitorder="little")[:, : self.bits - 1]
        meas[:, -1, 0] = last
        meas[:, 0, 0] += rest & ~np.uint64(self._rest)  # Zero for a number in range.
        return meas.reshape(-1, 2)

    def decode(self, meas: Elements) -> Elements:
        return self._field.dot(meas.reshape(-1, self.bits, 2), self._weights)


class Count(Valid):
    field, gadget = FIELD64, ParallelSum(1)
    gadget_calls = meas_len = 1

    def check(self, measurement: Any) -> Numbers:
        return _whole_numbers(measurement, (), 1)

    def encode(self, numbers: Numbers) -> Elements:
        return _elements(numbers)

    def wire(self, meas: Elements, joint_rand: Elements, num_shares: int, wires: Elements) -> None:
        wires[:] = meas

    def eval(self, meas: Elements, outputs: Elements, num_shares: int) -> Elements:
        return self.field.subtract(outputs, meas)


class Sum(Valid):
    field, gadget = FIELD64, BitCheck()

    def __init__(self, max_measurement: int) -> None:
        self.largest, self._range = max_measurement, RangeChecked(self.field, max_measurement)
        self.gadget_calls = self.meas_len = self.eval_output_len = self._range.bits

    def check(self, measurement: Any) -> Numbers:
        return _whole_numbers(measurement, (), self.largest)

    def encode(self, numbers: Numbers) -> Elements:
        return self._range.encode(numbers)

    def wire(self, meas: Elements, joint_rand: Elements, num_shares: int, wires: Elements) -> None:
        wires[0, :, 0] = meas

    def eval(self, meas: Elements, outputs: Elements, num_shares: int) -> Elements:
        return outputs

    def truncate(self, meas: Elements) -> Elements:
        return self._range.decode(meas)


class _Bits(Valid):
    """The range check of the three vector circuits: the sum of r**j x (x - 1) over each chunk."""

    field = FIELD128

    def __init__(self, length: int, meas_len: int, chunk_length: int) -> None:
        self.output_len, self.meas_len = length, meas_len
        self.gadget = ParallelSum(chunk_length)
        self.gadget_calls = self.joint_rand_len = -(-meas_len // chunk_length)

    def wire(self, meas: Elements, joint_rand: Elements, num_shares: int, wires: Elements) -> None:
        field, (left, right) = self.field, wires
        right.reshape(-1, 2)[: len(meas)] = meas
        field.multiply(field.powers(joint_rand, left), right, left)
        field.subtract(right, _share_of_one(num_shares), right)

    def _total(self, vector: Elements) -> Elements:
        return self.field.dot(vector[None], _share_of_one(1).repeat(len(vector), axis=0))


class SumVec(_Bits):
    def __init__(self, length: int, max_measurement: int, chunk_length: int) -> None:
        self.largest, self._range = max_measurement, RangeChecked(self.field, max_measurement)
        super().__init__(length, length * self._range.bits, chunk_length)

    def check(self, measurement: Any) -> Numbers:
        return _whole_numbers(measurement, (self.output_len,), self.largest)

    def encode(self, numbers: Numbers) -> Elements:
        return self._range.encode(numbers)

    def eval(self, meas: Elements, outputs: Elements, num_shares: int) -> Elements:
        return self._total(outputs)

    def truncate(self, meas: Elements) -> Elements:
        return self._range.decode(meas)


class Histogram(_Bits):
    eval_output_len = 2

    def __init__(self, length: int, chunk_length: int) -> None:
        super().__init__(length, length, chunk_length)

    def check(self, measurement: Any) -> Numbers:
        return _whole_numbers(measurement, (), self.meas_len - 1)

    def encode(self, numbers: Numbers) -> Elements:
        """It compares every bucket, since an index would be a look-up by a secret."""
        return _elements(np.arange(self.meas_len, dtype=np.uint64) == numbers)

    def eval(self, meas: Elements, outputs: Elements, num_shares: int) -> Elements:
        sum_check = self.field.subtract(self._total(meas), _share_of_one(num_shares))
        return np.concatenate([self._total(outputs), sum_check])


class MultihotCountVec(_Bits):
    eval_output_len = 2

    def __init__(self, length: int, max_weight: int, chunk_length: int) -> None:
        self._max_weight, self._weight = max_weight, RangeChecked(self.field, max_weight)
        super().__init__(length, length + self._weight.bits, chunk_length)

    def check(self, measurement: Any) -> Numbers:
        numbers = _whole_numbers(measurement, (self.output_len,), 1)
        if numbers.sum() > self._max_weight:
            raise InputError(f"the measurement has more ones than max_weight, {self._max_weight}")
        return numbers

    def encode(self, numbers: Numbers) -> Elements:
        return np.concatenate([_elements(numbers), self._weight.encode(numbers.sum(keepdims=True))])

    def eval(self, meas: Elements, outputs: Elements, num_shares: int) -> Elements:
        counts, reported = meas[: self.output_len], self._weight.decode(meas[self.output_len :])
        weight_check = self.field.subtract(self._total(counts), reported)
        return np.concatenate([self._total(outputs), weight_check])


@functools.cache
def _share_of_one(num_shares: int) -> Elements:
    return FIELD128.of([pow(num_shares, -1, FIELD128.modulus)])


def _elements(numbers: NDArray[Any]) -> Elements:
    vector = zeros(len(numbers))
    vector[:, 0] = numbers
    return vector


def _whole_numbers(measurement: Any, shape: tuple[int, ...], largest: int) -> Numbers:
    """An error quotes no value, since the measurement is private."""
    wanted = f"{shape[0]} whole numbers" if shape else "a whole number"
    refusal = InputError(f"the measurement must be {wanted} from 0 to {largest}")
    if isinstance(measurement, list | tuple):  # NumPy makes floats of small and 64-bit integers.
        if not all(issubclass(x, int | np.integer | np.bool_) for x in {*map(type, measurement)}):
            raise refusal
        array = np.array(measurement)
        array = array if array.dtype.kind in "biu" else np.array([*map(int, measurement)], object)
    elif (array := np.asarray(measurement)).dtype.kind not in "biu" or np.ma.is_masked(measurement):
        raise refusal
    if array.shape != shape or int(array.min()) < 0 or int(array.max()) > largest:
        raise refusal
    return array.astype(np.uint64).reshape(-1)
