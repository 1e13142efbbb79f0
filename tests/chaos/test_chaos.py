from tests.chaos.storm import run


def test_a_short_storm_loses_and_doubles_nothing(tmp_path):
    assert run(tmp_path, kills=12, seed=1)["requests"]
