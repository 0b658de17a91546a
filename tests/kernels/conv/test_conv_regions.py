"""The convolution that leaves out the taps in the padding."""

import numpy as np
import pytest

from conv_cases import Case, guarded, needs_guards, shape, unaligned
from daphne_kernels.errors import KernelError
from daphne_kernels.reference.convolution import conv2d
from kernel_choice import first_choice, what_ran

DILATED = shape(19, 21, (23, 3, 1, 14, 14), (33, 3, 1, 18, 18))


@needs_guards
@pytest.mark.parametrize(
    ("geometry", "dtype"),
    [
        (DILATED, np.float32),
        (shape(300, 17, (9, 3, 2, 5, 5), (40, 4, 3, 9, 7)), np.float32),
        (shape(8, 9, (2, 5, 1, 2), (30, 2, 2, 0)), np.float64),
    ],
)
def test_against_plain_loops(geometry, dtype):
    case = Case.random(geometry, False, dtype)
    case.images[1, 77] = np.inf
    result = case.map(unaligned).run("regions")
    case.assert_right(result)
    for at_end in (True, False):
        fenced = case.map(lambda each, at_end=at_end: guarded(each, at_end))
        np.testing.assert_array_equal(fenced.run("regions"), result)


def test_an_infinite_weight_still_meets_the_padding():
    case = Case.random(DILATED, False)
    case.filters[3, 0] = np.inf
    assert "not regions" in what_ran(conv2d, *case[:4], hint="regions")
    case.check("regions")


@pytest.mark.parametrize(("dilation", "is_chosen"), [(1, False), (18, True)])
def test_it_is_chosen_where_most_taps_are_padding(dilation, is_chosen):
    side = 33, 3, 1, dilation, dilation
    case = Case.random(shape(64, 64, side, side), False)
    assert (first_choice(conv2d, *case[:4]) == "regions") == is_chosen


def test_it_declines_a_window_of_nothing_but_padding():
    with pytest.raises(KernelError, match="wholly in the padding"):
        Case.random(shape(2, 2, (4, 1, 1, 1), (4, 1)), False).run("regions")
