from types import SimpleNamespace

import pytest

from tileprof.ops.errors import MachineError
from tileprof.ops.hardware.targets import TARGETS
from tileprof.profiles import device
from tileprof.profiles.device import Device
from tileprof.profiles.measure import timing
from tileprof.profiles.measure.bench import rotation
from tileprof.profiles.measure.result import Outcome
from tileprof.profiles.measure.timing import Time, TimedBlock
from tileprof.profiles.settings import Settings
from tileprof.profiles.sweep import tuning
from tileprof.profiles.sweep.placement import locate


class Scripted:
    """Each block starts at twice the speed, as if on the clock of the contender before."""

    def __init__(self, log, time_at, throttles=()):
        self.log, self.time_at, self.throttles, self.blocks = log, time_at, throttles, 0

    def run(self, seconds):
        time = self.time_at(self.blocks)
        self.blocks += 1
        self.log.append((self, seconds))
        return TimedBlock([time / 2] * 3 + [time] * 7, 1500, self.throttles)


def test_contenders_alternate_and_the_warm_up_is_left_out():
    log = []
    boosted, level = Scripted(log, lambda i: min(2.0, 1 + i / 2)), Scripted(log, lambda i: 3.0)
    times = timing.measure([boosted, level], timing.FINAL)
    assert times == [Time(2.0, 0, 1500, ()), Time(3.0, 0, 1500, ())]
    assert log == [(boosted, 0.05), (level, 0.05)] * (3 + 5)


def test_blocks_grow_for_all_once_one_is_throttled():
    log = []
    cool, hot = Scripted(log, lambda i: 1.0), Scripted(log, lambda i: 1.0, ("power",))
    times = timing.measure([cool, hot], timing.FINAL, lambda: sum(x for _, x in log))
    warm_up = [0.05] * 2 + [0.2] * 2 + [0.25] * 2
    assert [seconds for _, seconds in log] == pytest.approx(warm_up + [0.2] * 10)
    assert [time.throttles for time in times] == [(), ("power",)]


class Echoing:
    """A GPU that is 20% slower for a third of each second. Its blocks overrun, as real ones do."""

    def __init__(self, now):
        self.now = now

    def timer(self, milliseconds):
        def run(seconds):
            instants = [self.now + 1.04 * seconds * i / 200 for i in range(200)]
            self.now += 1.04 * seconds
            return TimedBlock(
                [milliseconds * (1 + 0.2 * (x % 1 < 1 / 3)) for x in instants], 1500, ("power",)
            )

        return SimpleNamespace(run=run)


@pytest.mark.parametrize("start", [0, 0.13, 0.5])
@pytest.mark.parametrize(
    ("count", "method"), [*((x, timing.FINAL) for x in (2, 3, 4, 5, 9)), (7, timing.SHORTLIST)]
)
def test_a_clock_that_swings_once_a_second_favours_no_contender(count, method, start):
    gpu, true = Echoing(start), range(1, count + 1)
    times = timing.measure([*map(gpu.timer, true)], method, lambda: gpu.now)
    factors = [time.milliseconds / x for time, x in zip(times, true, strict=True)]
    assert max(factors) / min(factors) < 1.005


@pytest.mark.parametrize("reports_from", [0, 0.08, 0.12, 0.17])
def test_the_first_echo_is_never_timed_however_late_the_card_reports_its_limit(reports_from):
    """As on an H200, a pause gives a boost, and then echoes that fade."""
    gpu = SimpleNamespace(now=0)
    phases = {(0, 0.15): 0.85, (0.8, 1.05): 1.15, (1.7, 2): 1.07}

    def run(seconds):
        instants = [gpu.now + seconds * i / 200 for i in range(200)]
        gpu.now += seconds
        samples = [next((y for (a, b), y in phases.items() if a <= x < b), 1) for x in instants]
        return TimedBlock(samples, 1500, ("power",) * (instants[140] > reports_from))

    times = timing.measure([SimpleNamespace(run=run)] * 2, timing.FINAL, lambda: gpu.now)
    assert [time.milliseconds for time in times] == [1, 1]


@pytest.mark.parametrize("count", [3, 4, 7])
def test_no_contender_always_follows_the_same_other(count):
    log = []
    timers = [Scripted(log, lambda i: 1.0, ("power",)) for _ in range(count)]
    timing.measure(timers, timing.FINAL, lambda: 0)
    order = [timer for timer, _ in log[-5 * count :]]
    for timer in timers:
        turns = [i for i, x in enumerate(order) if x is timer]
        assert sorted(i % timing.SLOTS for i in turns) == [0, 1, 2, 3, 4]
        assert len({order[i - 1] for i in turns}) > 1


def test_a_noisy_time_is_sampled_until_time_is_up_and_shows_its_spread():
    log = []
    (time,) = timing.measure([Scripted(log, lambda i: 1 + i % 2 / 10)], timing.FINAL)
    assert sum(seconds for _, seconds in log[3:]) == pytest.approx(2.75)
    assert time.milliseconds == pytest.approx(1.05, abs=0.001)
    assert time.spread == pytest.approx(0.1 / 1.1)


@pytest.mark.parametrize(
    ("size", "l2", "expected"),
    [
        (10**6, "cold", (150, "cold")),
        (10**9, "cold", (1, "cold")),
        (10**6, "warm", (1, "warm")),
        (10**9, "warm", (1, "cold")),
        (200_000, "cold", (512, "partly cold")),
        (100, "cold", (512, "warm")),
    ],
)
def test_rotation_reports_the_state_that_it_reaches(size, l2, expected):
    assert rotation(size, 50 * 10**6, l2) == expected


def _measurer(screened, final):
    def measure(cases, method):
        is_final = method == timing.FINAL
        times = [(final if is_final else screened)[case] for case in cases]
        return [
            Outcome("passed", time=Time(time, 0, None, ()), final=is_final)
            if time
            else Outcome("incorrect", "planted")
            for time in times
        ]

    return measure


def test_the_reported_time_is_the_second_measurement():
    screened = {"lucky": 0.99, "good": 1.0, "slow": 2.0, "wrong": None}
    outcomes = tuning.tune(
        list(screened), screened, _measurer(screened, {"lucky": 1.1, "good": 1.01})
    )
    ranked = sorted(outcomes, key=lambda case: tuning.rank(outcomes[case]))
    assert ranked == ["good", "lucky", "slow", "wrong"]
    assert (outcomes["good"].time.milliseconds, outcomes["slow"].final) == (1.01, False)


@pytest.mark.parametrize(("briefly", "best"), [(1.05, "chosen"), (1.2, "second")])
def test_the_models_choice_is_a_finalist_unless_it_is_far_behind(briefly, best):
    screened = {"chosen": briefly, "second": 1.0, "third": 1.01, "fourth": 1.015}
    final = {"chosen": 0.98, "second": 1.0, "third": 1.01}
    outcomes = tuning.tune(list(screened), screened, _measurer(screened, final))
    assert min(outcomes, key=lambda case: tuning.rank(outcomes[case])) == best


def test_when_the_finalist_breaks_down_the_next_best_is_measured():
    screened = {"stale": 1.0, "slow": 2.0}
    outcomes = tuning.tune(
        list(screened), screened, _measurer(screened, {"stale": None, "slow": 2.1})
    )
    assert (outcomes["stale"].disposition, outcomes["slow"].final) == ("incorrect", True)


def _site(monkeypatch, cc, shared_bytes, arch=None):
    gpu = Device("Card", cc, 100, 2**25, shared_bytes, 2**34, 1, 1, 1000, "", "")
    monkeypatch.setattr(device, "find_device", lambda index: gpu)
    notices = []
    site = locate(Settings("profile", TARGETS.get(arch)), notices.append)
    return site.cards[0].target.name, site.arch, len(notices)


def test_a_card_gets_the_rules_of_the_nearest_target_and_its_own_code(monkeypatch):
    assert _site(monkeypatch, 90, 232_448) == ("sm_90a", "sm_90a", 0)
    assert _site(monkeypatch, 90, 232_448, "sm_86") == ("sm_86", "sm_90a", 0)
    assert _site(monkeypatch, 107, 334_848) == ("sm_103a", "sm_107", 2)
    with pytest.raises(MachineError, match="sm_80 or later"):
        _site(monkeypatch, 75, 65_536)
    with pytest.raises(MachineError, match="--mode=build"):
        _site(monkeypatch, 80, 166_912, "sm_90a")


def test_a_build_covers_this_card_and_each_other_known_card_once(monkeypatch):
    gpu = Device("NVIDIA H200", 90, 132, 60 * 2**20, 232_448, 2**37, 1, 1, 4814, "", "")
    monkeypatch.setattr(device, "find_device", lambda index: gpu)
    assert [card.name for card in locate(Settings("build"), print).cards] == ["NVIDIA H200", "H100"]
