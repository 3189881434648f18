"""The names that the examples in docstrings take for granted."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch

import treetorch as tt


@pytest.fixture(autouse=True, scope="session")
def _docstring_names(doctest_namespace):
    doctest_namespace.update(tt=tt, torch=torch, np=np, dataclass=dataclass)
