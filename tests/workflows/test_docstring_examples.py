"""These tests check that the examples in the docstrings of public names give what they show."""

import doctest

import pytest

from monitor.domain import errors, evidence, messages
from monitor.workflows.gate import api


@pytest.mark.parametrize("module", [errors, evidence, messages, api])
def test_the_examples_hold(module):
    result = doctest.testmod(module)
    assert result.attempted and not result.failed
