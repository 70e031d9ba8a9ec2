"""Running a function in a fresh fork, as the worker runs each stage."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor


def in_a_fork(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()
