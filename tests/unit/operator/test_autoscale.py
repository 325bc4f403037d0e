from lockgate_operator.backends.autoscale import Autoscaler
from lockgate_operator.resources.backend import Autoscaling

POLICY = Autoscaling(minReplicas=0, maxReplicas=4, targetRequests=10, scaleDownSeconds=100)


def decisions(start, *observations):
    """Each is (time, demand). A demand of None means that a gateway was not heard from."""
    scaler = Autoscaler(start)
    return [scaler.decide(POLICY, demand or 0, complete=demand is not None, now=now) for now, demand in observations]


def test_it_scales_up_at_once_and_no_further_than_the_maximum():
    assert decisions(0, (0, 0), (1, 1), (2, 11), (3, 500)) == [0, 1, 2, 4]


def test_it_scales_down_in_the_steps_in_which_demand_fell():
    assert decisions(0, (0, 40), (10, 20), (50, 0), (105, 0), (115, 0), (155, 0)) == [4, 4, 4, 4, 2, 0]


def test_a_restarted_operator_waits_a_whole_window():
    assert decisions(3, (1000, 0), (1099, 0), (1101, 0)) == [3, 3, 0]


def test_silence_is_not_zero_demand():
    assert decisions(2, (0, None), (500, None), (600, 0), (699, 0), (701, 0)) == [2, 2, 2, 2, 0]


def test_it_sleeps_and_wakes_any_number_of_times():
    cycle = [(0, 1), (10, 0), (200, 0)]
    assert decisions(0, *[(1000 * day + now, demand) for day in range(3) for now, demand in cycle]) == [1, 1, 0] * 3


def test_it_grows_for_conversations_that_wait_for_room_and_keeps_the_replicas_that_hold_them():
    scaler = Autoscaler(1)
    needs = [(0, 0.9), (1, 2.4), (500, 2.4), (600, 0), (800, 0)]
    counts = [scaler.decide(POLICY, 5, for_conversations=need, complete=True, now=now) for now, need in needs]
    assert counts == [1, 3, 3, 3, 1]
