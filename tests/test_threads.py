"""``num_threads`` changes no result."""

import multiprocessing
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import gymnasium as gym
import numpy as np
import pytest

import baselines
from mtc_envs.core import threads
from mtc_envs.core.compilation import compiled
from mtc_envs.core.intrinsics import add_atomic, load_atomic
from tests.test_conformance import SMALL

GRANT, RELAY = "mtc/UplinkGrant-v0", "mtc/AlarmRelay-v0"


def run_steps(envs, step_count=70):
    envs.action_space.seed(0)
    return [envs.step(envs.action_space.sample()) for _ in range(step_count)]


def make_envs(env_id, num_threads):
    envs = gym.make_vec(env_id, 50, num_threads=num_threads, **SMALL[env_id])
    envs.reset(seed=0)
    return envs


@pytest.mark.parametrize("env_id", SMALL)
def test_results_are_identical_for_any_number_of_threads_and_in_a_copy(env_id):
    expected = run_steps(make_envs(env_id, 1))
    for envs in (make_envs(env_id, 2), pickle.loads(pickle.dumps(make_envs(env_id, 7)))):
        np.testing.assert_equal(run_steps(envs), expected)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_continues_a_threaded_batch():
    envs, (receiver, sender) = make_envs(GRANT, 2), multiprocessing.Pipe()
    run_steps(envs, 1)
    child = multiprocessing.get_context("fork").Process(target=lambda: sender.send(run_steps(envs, 3)), daemon=True)
    child.start()
    assert receiver.poll(60)
    np.testing.assert_equal(receiver.recv(), run_steps(envs, 3))


def test_threaded_batches_run_in_several_python_threads_whose_workers_exit_with_them():
    expected, previous_threads = run_steps(make_envs(RELAY, 1)), set(threading.enumerate())
    with ThreadPoolExecutor(2) as executor:
        results = list(executor.map(lambda count: run_steps(make_envs(RELAY, count)), (2, 3)))
        workers = {thread for thread in threading.enumerate() if thread.name == "mtc-worker"} - previous_threads
    np.testing.assert_equal(results, [expected, expected])
    assert workers
    for worker in workers:
        worker.join(60)
        assert not worker.is_alive()


@pytest.mark.parametrize("randomize", [None, {"p_false": [0.1, 0.2]}])
def test_a_stable_baselines3_batch_is_identical_for_any_number_of_threads(randomize):
    results = []
    for num_threads in (1, 3):
        venv = baselines.make_vec_env(RELAY, 40, 0, SMALL[RELAY], randomize=randomize, num_threads=num_threads)
        actions = np.random.default_rng(0).integers(2, size=(30, 40, *venv.action_space.shape))
        results.append([venv.reset(), *(venv.step(action)[:3] for action in actions)])
    np.testing.assert_equal(*results)


def test_an_evaluation_is_identical_for_any_number_of_threads():
    one, three = (baselines.evaluate("random", GRANT, SMALL[GRANT], 300, num_threads=count) for count in (1, 3))
    assert one.equals(three)


@compiled
def count_visits(visits, schedule, owners, failing_thread):
    """Thread 0 waits until a worker has claimed a range, so that the workers are certain to take part."""
    threads.begin_work(schedule)
    while schedule.thread_index == 0 and not load_atomic(owners, len(owners) - 1):
        pass
    total = 0
    start, stop = threads.claim_range(schedule, 0, len(visits))
    while start < stop:
        add_atomic(owners, len(owners) - 1, 1)
        if schedule.thread_index == failing_thread:
            raise ArithmeticError
        for index in range(start, stop):
            visits[index] += 1
            owners[index] = schedule.thread_index
        total += stop - start
        start, stop = threads.claim_range(schedule, stop, len(visits))
    return threads.end_work(schedule, total)


@pytest.mark.parametrize(("batch_size", "thread_count"), [(2, 2), (7, 5), (1000, 2), (4099, 3)])
def test_threads_visit_every_environment_once(batch_size, thread_count):
    visits, owners = np.zeros(batch_size, int), np.zeros(batch_size + 1, int)
    runner = threads.BatchRunner(batch_size, thread_count, (visits,), (visits[1:],))
    assert runner.run(count_visits, owners, -1) == batch_size
    assert (visits == 1).all() and owners[:-1].any()


def test_an_exception_in_a_worker_reaches_the_caller_and_the_worker_continues():
    visits = np.zeros(100, int)
    runner = threads.BatchRunner(100, 2, (visits,), (visits[1:],))
    with pytest.raises(ArithmeticError):
        runner.run(count_visits, np.zeros(101, int), 1)
    assert runner.run(count_visits, np.zeros(101, int), -1) == 100


@pytest.mark.parametrize("num_threads", [0, 1.5, 10**6])
@pytest.mark.parametrize(
    "function",
    [
        partial(gym.make_vec, GRANT),
        partial(baselines.make_vec_env, GRANT),
        partial(baselines.evaluate, "random", GRANT),
    ],
)
def test_an_invalid_thread_count_is_rejected(function, num_threads):
    with pytest.raises(ValueError, match="num_threads"):
        function(num_threads=num_threads)


@pytest.mark.parametrize("function", [baselines.make_vec_env, partial(baselines.evaluate, "random")])
def test_threads_are_rejected_for_an_external_environment(function):
    with pytest.raises(ValueError, match="num_threads needs a native environment"):
        function("CartPole-v1", num_threads=2)
