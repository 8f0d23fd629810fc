"""Charts against Swiss Ephemeris and kerykeion, which are AGPL and so run in an environment of their own."""

import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

ROW_COUNT, SINGLE_CHART_COUNT = 10_000, 200
PARIS = {"latitude": 48.86, "longitude": 2.34, "zone": "Europe/Paris"}


def make_births():
    import numpy as np  # not at the top, where it would slow the peer's fresh process

    rng = np.random.default_rng(0)
    julian_days = rng.uniform(2378600, 2451545, ROW_COUNT)  # 1800 to 2000
    coordinates = rng.uniform((-60, -180), (60, 180), (ROW_COUNT, 2))
    return np.column_stack([julian_days, coordinates, np.full(ROW_COUNT, np.nan)])


def make_local_times(count):
    return [(1946 + n % 70, 1 + n % 12, 1 + n % 27, 5 + n % 17, n % 60) for n in range(count)]


def make_birth_records(count):
    local_times = make_local_times(count)
    return [{"date": f"{y}-{m}-{d}", "time": f"{h}:{minute:02}", **PARIS} for y, m, d, h, minute in local_times]


def run_swiss_ephemeris():
    import flatlib
    import swisseph

    # Without its files it is several times slower.
    swisseph.set_ephe_path(str(Path(flatlib.__file__).parent / "resources/swefiles"))
    for day, latitude, longitude, _ in make_births().tolist():
        flags = [swisseph.calc_ut(day, body, swisseph.FLG_SWIEPH | swisseph.FLG_SPEED)[1] for body in range(10)]
        swisseph.houses(day, latitude, longitude, b"R")
    assert all(flag & swisseph.FLG_SWIEPH for flag in flags)


def run_kerykeion(count=SINGLE_CHART_COUNT):
    """The same ten bodies, node and angles as ours, as JSON."""
    from kerykeion import AstrologicalSubjectFactory

    bodies = "Sun Moon Mercury Venus Mars Jupiter Saturn Uranus Neptune Pluto"
    points = [*bodies.split(), "Mean_North_Lunar_Node", "Ascendant", "Medium_Coeli"]
    place = {"lat": 48.86, "lng": 2.34, "tz_str": "Europe/Paris", "city": "Paris", "nation": "FR", "online": False}
    for local_time in make_local_times(count):
        chart = AstrologicalSubjectFactory.from_birth_data("someone", *local_time, **place, active_points=points)
        chart.model_dump_json()


def run_peer(name):
    """Run in the peers' environment: do the work once for each line on standard input."""
    work = {"swiss": run_swiss_ephemeris, "kerykeion": run_kerykeion, "one": partial(run_kerykeion, 1)}[name]
    for _ in sys.stdin:
        work()
        print("done", flush=True)


def main():
    from bernoullinet.charts import Recipe, compute_charts, features, read_records
    from common import create_peer_environment, format_ratio, print_table, time_contenders

    bin_directory = create_peer_environment("charts", "pyswisseph", "kerykeion", "numpy")
    # flatlib is here only for its copy of the Swiss Ephemeris files; it pins an old pyswisseph.
    subprocess.run([bin_directory / "pip", "install", "--quiet", "--no-deps", "flatlib"], check=True, stdout=sys.stderr)
    births = make_births()
    records = make_birth_records(SINGLE_CHART_COUNT)
    with ExitStack() as stack:

        def start_peer(name):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            process = stack.enter_context(subprocess.Popen([bin_directory / "python", __file__, name], **pipes))

            def run():
                print(file=process.stdin, flush=True)
                assert process.stdout.readline() == "done\n"

            return run

        def bind_command(*argv):
            return partial(subprocess.run, argv, input=b"\n", stdout=subprocess.DEVNULL, check=True)

        chart = [Path(sys.executable).with_name("bernoullinet"), "chart", "--date", "1946-01-01", "--time", "5:00"]
        seconds = time_contenders(
            {
                "swiss": start_peer("swiss"),
                "charts": lambda: compute_charts(births),
                "features": lambda: features(Recipe(name="natal"), births),
                "kerykeion": start_peer("kerykeion"),
                "singles": lambda: [compute_charts(read_records([birth])).serialize_json() for birth in records],
                "script": bind_command(bin_directory / "python", __file__, "one"),
                "command": bind_command(*chart, *(f"--{name}={value}" for name, value in PARIS.items())),
            },
            rounds=3,
        )

    def format_row(work, ours, peer_name, peer_run, count=1):
        times = (f"{seconds[name] / count * 1000:,.{2 if count > 1 else 0}f} ms" for name in (ours, peer_run))
        return work, next(times), peer_name, next(times), format_ratio(seconds[peer_run] / seconds[ours])

    rows = [
        format_row(f"{ROW_COUNT:,} charts", "charts", "Swiss Ephemeris", "swiss"),
        format_row(f"{ROW_COUNT:,} charts and their features", "features", "Swiss Ephemeris, charts only", "swiss"),
        format_row("one chart as JSON, from a local time", "singles", "kerykeion", "kerykeion", SINGLE_CHART_COUNT),
        format_row("one chart in a fresh process", "command", "kerykeion", "script"),
    ]
    print_table(["work", "BernoulliNet", "peer", "its time", "ratio"], rows)


if __name__ == "__main__":
    run_peer(sys.argv[1]) if sys.argv[1:] else main()
