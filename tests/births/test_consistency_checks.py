"""A column changes a birth only if its header says so, and two statements of one fact must agree."""

import io
import re

import numpy as np
import pytest

from bernoullinet.births.detection import require_births
from bernoullinet.births.fields.dates import format_utc
from bernoullinet.births.user_files import read_table
from bernoullinet.charts import read_records
from bernoullinet.errors import InvalidInput
from bernoullinet.settings.training import PredictOptions
from support.errors import raises_error

UNSIGNED_ROW = "1979-11-05,21:40,39.74,104.98"
DENVER_ROW = "1979-11-05,21:40,39.74,-104.98"


def build_table(header, *rows):
    return read_table(io.BytesIO("\n".join([header, *rows]).encode()), name="people.csv")


def parse_last_birth(header, *rows, **options):
    """Return the last row's UTC time, latitude and longitude."""
    table = build_table(header, *rows)
    reader = require_births(table, PredictOptions(**options))
    births = np.concatenate([reader.read_batch(batch, drop=False)[0] for batch in table])
    return format_utc(births[-1:, 0])[0], *births[-1, 1:3].tolist()


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("shift", "PM"),
        ("session", "PM"),
        ("direction", "West"),
        ("wind_direction", "S"),
        ("size", "S"),
        ("sales_zone", "3"),
        ("user_timezone", "America/Chicago"),
        ("offset", "5"),
        ("summer", "yes"),
        ("savings", "2150"),
        ("pm", "2150"),
        ("cohort", "julian"),
    ],
)
def test_column_whose_header_names_no_birth_field_is_unused(name, cell):
    birth = parse_last_birth(f"date,time,lat,lon,{name}", f"1979-11-05,9:40,48.2,16.4,{cell}")
    assert birth == ("1979-11-05T08:40:00Z", 48.2, 16.4)


def test_sparse_column_outside_the_sample_is_applied():
    rows = [f"1879-07-05,9:40,+01:00,48.2,16.4,{'J' if n == 1001 else ''}" for n in range(3000)]
    table = build_table("date,time,zone,lat,lon,calendar", *rows)
    births, _ = require_births(table, PredictOptions()).read_batch(next(iter(table)), drop=False)
    assert births[1001, 0] - births[1000, 0] == 12


@pytest.mark.parametrize(("name", "cell"), [("E/O", "O"), ("lon_sign", "-1")])
def test_hemisphere_column_with_unrecognized_values_is_rejected(name, cell):
    with raises_error("invalid_coordinates", "E or W", column=name):
        parse_last_birth(f"date,time,lat,lon,{name}", f"{UNSIGNED_ROW},{cell}")


def test_town_detects_single_sign_error_among_signed_coordinates():
    rows = [f"1924-04-24,20:00,{'Paris,48.86,-2.34' if n == 1001 else 'Nantes,47.22,-1.55'},FR" for n in range(3000)]
    lines = ("birth_date,birth_time,place,latitude,longitude,country", *rows)
    with raises_error("inconsistent_birth", "longitude's sign", "48.86, 2.34", row=1003, column="place"):
        parse_last_birth(*lines)
    with raises_error("inconsistent_birth", "longitude's sign", row=1003):
        parse_last_birth(*lines, place_column="place")


@pytest.mark.parametrize(
    ("julian_day", "zone", "utc"),
    [
        ("2445412.60069", "6hw00,0", "1983-03-19T02:25"),
        ("2445412.60069", "*,*", "1983"),
        ("2445777.64236", "6hw00,0", "T03:25"),
    ],
)
def test_julian_day_that_contradicts_the_local_time_is_rejected(julian_day, zone, utc):
    person = "#A93:Roe,Kim,w,17.3.1984,20:25,Chicago,IL (US)"
    with raises_error("inconsistent_birth", utc, "1984-03-17 20:25"):
        parse_last_birth(person, f"#B93:{julian_day},41n53,87w38,{zone}")
    assert parse_last_birth(person, f"#B93:2445777.60069,41n53,87w38,{zone}")[0] == "1984-03-18T02:25:00Z"


@pytest.mark.parametrize(
    ("names", "cells", "utc"),
    [
        ("time_zone,dst_hour,dst_min", "+01:00,1,0,48.14,11.58", "10:00"),
        ("time_zone,dst_hour,dst_min", "+02:00,0,0,48.14,11.58", "10:00"),
        ("time_zone,dst_minutes", "+01:00,60,48.14,11.58", "10:00"),
        ("tz_hour,tz_min", "5,30,19.07,72.88", "06:30"),
        ("tz_hour,tz_min,dst_hour,dst_min", "-3,30,1,0,47.56,-52.71", "14:30"),
    ],
)
def test_offset_and_dst_in_parts_are_joined(names, cells, utc):
    birth = parse_last_birth(f"year,month,day,hour,min,{names},lat,lon", f"1990,7,1,12,0,{cells}")
    assert birth[0] == f"1990-07-01T{utc}:00Z"


@pytest.mark.parametrize(
    ("date", "flag", "coordinates", "offset"),
    [
        ("1985-07-10", "yes", "53.35,-6.26", 1),  # Dublin
        ("1985-01-10", "no", "53.35,-6.26", 0),
        ("2005-01-10", "yes", "-22.56,17.08", 2),  # Windhoek
        ("2005-07-10", "no", "-22.56,17.08", 1),
        ("2020-01-10", "yes", "33.57,-7.59", 1),  # Casablanca
        ("2020-01-10", "no", "33.57,-7.59", 1),
        ("1941-07-10", "yes", "52.37,4.90", 2),  # Amsterdam
        ("1941-07-10", "yes", "59.91,10.75", 2),  # Oslo
        ("1941-07-10", "yes", "55.68,12.57", 2),  # Copenhagen
    ],
)
def test_dst_flag_is_accepted_where_dst_is_negative_or_permanent(date, flag, coordinates, offset):
    for zone in ("", f"+0{offset}:00"):
        birth = parse_last_birth("date,time,zone,dst,lat,lon", f"{date},12:00,{zone},{flag},{coordinates}")
        assert birth[0] == f"{date}T{12 - offset}:00:00Z"


@pytest.mark.parametrize("coordinates", ["53.35,-6.26", "52.52,13.40"])
def test_dst_flag_in_winter_is_rejected(coordinates):
    with raises_error("inconsistent_birth", column="dst"):
        parse_last_birth("date,time,dst,lat,lon", f"1985-01-10,12:00,yes,{coordinates}")


@pytest.mark.parametrize(
    ("name", "longitude"),
    [("Longitude West", -104.98), ("Länge (westl.)", -104.98), ("lon (west negative)", 104.98), ("lon (-W)", 104.98)],
)
def test_header_sets_longitude_sign_convention(name, longitude):
    assert parse_last_birth(f"date,time,lat,{name}", UNSIGNED_ROW, longitude_column=name)[2] == longitude


def test_negative_value_in_west_positive_column_is_rejected():
    with raises_error("invalid_coordinates", "negative", column="lon (W)"):
        parse_last_birth("date,time,lat,lon (W)", *(DENVER_ROW if n == 1001 else UNSIGNED_ROW for n in range(3000)))


def test_unicode_minus_in_west_positive_column_is_rejected():
    with raises_error("invalid_coordinates", "negative", column="lon (W)"):
        parse_last_birth("date,time,lat,lon (W)", DENVER_ROW.replace(",-", ",\u2212"))


def test_arcseconds_column_is_not_parsed_as_south():
    with raises_error("missing_column", field="longitude_column"):
        parse_last_birth("utc,lat_d,lat_m,lat_s,lon_d,lon_m,lon_s", "1979-11-05T21:40Z,48,12,30,16,22,21")


def test_town_detects_missing_coordinate_sign():
    lines = ("date,time,lat,lon,city", f"{UNSIGNED_ROW},Denver")
    with raises_error("inconsistent_birth", "Denver", "-104.98", row=2, column="city") as raised:
        parse_last_birth(*lines)
    assert parse_last_birth(*lines, **raised.value.remedies[0].settings)[0] == "1979-11-06T04:40:00Z"
    assert parse_last_birth(lines[0], "1979-11-05,21:40,48.2,16.4,Vienna")[1:] == (48.2, 16.4)


@pytest.mark.parametrize(
    ("names", "unsigned_cells", "signed_cells"),
    [
        ("lat,lon,country", "40.7,74.0,USA", "40.7,-74.0,USA"),
        ("lat,lon,Land", "33.9,151.2,Australien", "-33.9,151.2,Australien"),
        ("lat,lon,state", "39.74,104.98,CO", "39.74,-104.98,CO"),
        ("coordinates,country", "4.6 74.1,Colombia", "4.6 -74.1,Colombia"),
        ("lat,lon,town", '39.74,104.98,"Xyzzyville, USA"', '39.74,-104.98,"Xyzzyville, USA"'),
    ],
)
def test_country_detects_missing_coordinate_sign(names, unsigned_cells, signed_cells):
    coordinates = re.findall(r"-?\d+\.\d+", signed_cells)
    corrected = ", ".join(f"{float(degrees):g}" for degrees in coordinates)
    with raises_error("inconsistent_birth", corrected, row=2, column=names.split(",")[-1]):
        parse_last_birth(f"date,time,{names}", f"1979-11-05,21:40,{unsigned_cells}")
    assert min(parse_last_birth(f"date,time,{names}", f"1979-11-05,21:40,{signed_cells}")[1:]) < 0


def test_country_check_finds_single_sign_error_and_allows_historical_borders():
    def build_rows(rare_cell):
        return [f"1979-11-05T21:40Z,{rare_cell if n == 1001 else '48.2,16.4,Austria'}" for n in range(3000)]

    with raises_error("inconsistent_birth", "40.7, -74", row=1003, column="country"):
        parse_last_birth("utc,lat,lon,country", *build_rows("40.7,74.0,USA"))
    assert parse_last_birth("utc,lat,lon,country", *build_rows("48.58,7.75,Germany"))[1:] == (48.2, 16.4)


@pytest.mark.parametrize(("name", "cell"), [("city", "Vienna"), ("country", "Austria")])
def test_town_or_country_detects_swapped_coordinates(name, cell):
    with raises_error("inconsistent_birth", "swapped", "48.2, 16.4", row=2, column=name):
        parse_last_birth(f"date,time,lat,lon,{name}", f"1979-11-05,21:40,16.4,48.2,{cell}")


def test_one_birth_beyond_a_former_border_is_not_a_swap():
    rows = [f"1879-11-05T21:40Z,{point},Russia" for point in ("55.8,37.6", "59.9,30.3", "40.4,49.9")]
    assert parse_last_birth("utc,lat,lon,country", *rows)[1:] == (40.4, 49.9)


def test_countries_detect_west_positive_longitudes():
    with raises_error("inconsistent_birth", "40.7, -74", row=2, column="country"):
        parse_last_birth("utc,lat,lon,country", "1979-11-05T21:40Z,40.7,74.0,US", "1979-11-05T21:40Z,52.5,-13.4,DE")


@pytest.mark.parametrize(
    ("flag", "placeholder_flag", "recorded_flag"),
    [
        ("no_time", "1.0", "0.0"),
        ("time_unknown", "yes", ""),
        ("Time known?", "no", "yes"),
        ("time_accurate", "no", "yes"),
    ],
)
@pytest.mark.parametrize(("time_columns", "noon"), [("date,time", ",12:00"), ("born", " 12:00"), ("utc", "T12:00Z")])
def test_flag_distinguishes_placeholder_noon_from_recorded_noon(
    flag, placeholder_flag, recorded_flag, time_columns, noon
):
    header = f"{time_columns},lat,lon,{flag}"
    with raises_error("missing_time", "birth_times", row=2, column=flag):
        parse_last_birth(header, f"1979-11-05{noon},51.5,-0.1,{placeholder_flag}")
    assert parse_last_birth(header, f"1979-11-05{noon},51.5,-0.1,{recorded_flag}")[0] == "1979-11-05T12:00:00Z"


def test_coordinate_pair_in_antarctica_is_rejected():
    with raises_error("invalid_coordinates", "lon_lat", column="coordinates"):
        parse_last_birth("date,time,coordinates", '1979-11-05,21:40,"-87.63, 41.88"')


@pytest.mark.parametrize(
    ("names", "cells"), [("birth_order", ["1", "2", "2", "3", "1"]), ("job_date,job_city", ["2001-01-01,Lyon"])]
)
def test_unrelated_columns_are_ignored(names, cells):
    rows = [f"1985-{1 + n % 12:02}-15,14:10,48.85,2.35,{cells[n % len(cells)]}" for n in range(60)]
    assert parse_last_birth(f"date,time,lat,lon,{names}", *rows)[0] == "1985-12-15T13:10:00Z"


@pytest.mark.parametrize("name", ["cal", "ampm", "dst", "zone"])
def test_misidentified_column_has_a_remedy(name):
    lines = (f"date,time,lat,lon,{name}", f"{DENVER_ROW},2150")
    with pytest.raises(InvalidInput, match=f"'{name}'") as raised:
        parse_last_birth(*lines)
    assert parse_last_birth(*lines, **raised.value.remedies[0].settings)[0] == "1979-11-06T04:40:00Z"


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("yyyy,mm,dd,hh,mm,lat,lon", "1979,11,5,21,40,39.74,-104.98"),
        ("Tag,Monat,Jahr,Zeit,lat,lon", "5,noviembre,1979,21:40,39.74,-104.98"),
        ("date,Heure TU,lat,lon", "6 novembre 1979,04:40,39.74,-104.98"),
    ],
)
def test_localized_date_parts_are_parsed(header, row):
    assert parse_last_birth(header, row, zone="UTC" if "TU" in header else None)[0] == "1979-11-06T04:40:00Z"


def test_explicit_time_overrides_rounded_julian_day():
    record = ("#A93:Roe,Kim,w,17.7.1984,20:25,Chicago,IL (US)", "#B93:2445899.6,41n53,87w38,6hw00,1")
    assert parse_last_birth(*record)[0] == "1984-07-18T01:25:00Z"


def test_zone_option_and_header_offset_apply_to_every_row():
    assert parse_last_birth("date,time,lat,lon", DENVER_ROW, zone="UTC")[0] == "1979-11-05T21:40:00Z"
    with raises_error("inconsistent_birth", "+01:00", "time (UTC+6)") as raised:
        parse_last_birth("date,time,lat,lon", DENVER_ROW, zone="+01:00")
    assert (
        parse_last_birth("date,time,lat,lon", DENVER_ROW, **raised.value.remedies[0].settings)[0]
        == "1979-11-06T04:40:00Z"
    )
    for zone in (None, "+01:00", "UTC"):  # a model trained with zone="UTC" passes the last value
        assert parse_last_birth("date,time (UTC+1),lat,lon", DENVER_ROW, zone=zone)[0] == "1979-11-05T20:40:00Z"
    with raises_error("ambiguous_local_time", field="zone", column="time (UTC)"):
        parse_last_birth("date,time (UTC),lat,lon", DENVER_ROW, zone="America/Denver")


@pytest.mark.parametrize("town", ["Orthez", "Loches", "Vierzon", "Digoin", "Arbois", "Dole", "Morez", "Gex"])
def test_offset_is_required_near_1940_demarcation_line(town):
    with raises_error("ambiguous_local_time", "+02:00", "+01:00"):
        read_records([{"date": "1941-01-20", "time": "10:00", "place": f"{town}, France"}])


@pytest.mark.parametrize(
    ("date", "town"), [("1920-01-20", "Wroclaw"), ("1944-01-20", "Lviv"), ("1945-01-20", "Uzhhorod")]
)
def test_offset_is_required_where_zone_city_was_in_another_state(date, town):
    with raises_error("ambiguous_local_time", "states", "+01:00"):
        read_records([{"date": date, "time": "10:00", "place": town}])


@pytest.mark.parametrize(("date", "town"), [("1935-01-20", "Rivne"), ("1940-05-22", "Brugge")])
def test_offset_near_historical_border_warns(date, town):
    with pytest.warns(UserWarning, match="UTC offset"):
        read_records([{"date": date, "time": "10:00", "place": town}])


def test_lake_geneva_shore_uses_unoccupied_zone_time():
    assert parse_last_birth("date,time,place", "1941-01-20,10:00,Thonon-les-Bains")[0] == "1941-01-20T09:00:00Z"


@pytest.mark.parametrize("time", ["8:00-9:00", "10:30-11", "12:30-1:30"])
def test_range_of_times_is_not_read_as_an_offset(time):
    for names, cells in (("date,time", f"1980-01-20,{time}"), ("born", f"1980-01-20 {time}")):
        with raises_error("invalid_time", "range", time):
            parse_last_birth(f"{names},lat,lon", f"{cells},48.86,2.34")


@pytest.mark.parametrize(("time", "point"), [("03:00-05:00", "40.7,-74"), ("03:00:00-05:00", "48.86,2.34")])
def test_offset_of_the_place_or_after_seconds_is_not_a_range(time, point):
    assert parse_last_birth("date,time,lat,lon", f"1980-01-20,{time},{point}")[0] == "1980-01-20T08:00:00Z"


@pytest.mark.parametrize(
    ("names", "cells"),
    [
        ("Timestamp (UTC),Date of birth,Time of birth", "1980-01-20,10:00"),
        ("Timestamp (UTC),birth_year,birth_month,birth_day,birth_hour", "1980,1,20,10"),
        ("utc,born", "1980-01-20 10:00"),
    ],
)
def test_utc_column_must_agree_with_a_date_of_birth(names, cells):
    header = f"{names},lat,lon"
    assert parse_last_birth(header, f"1980-01-20 08:55,{cells},48.86,2.34")[0] == "1980-01-20T08:55:00Z"
    lines = (header, f"2024-05-06 09:00,{cells},48.86,2.34")
    with raises_error("inconsistent_birth", "2024-05-06", column=names.split(",")[0]) as raised:
        parse_last_birth(*lines)
    assert parse_last_birth(*lines, **raised.value.remedies[0].settings)[0] == "1980-01-20T09:00:00Z"


def test_utc_column_must_agree_with_a_date_without_a_time():
    header = "Timestamp (UTC),dob,lat,lon"
    assert parse_last_birth(header, "1980-01-19 13:30,1980-01-20,-33.9,151.2")[0] == "1980-01-19T13:30:00Z"
    with raises_error("inconsistent_birth", "1980-01-20", column="Timestamp (UTC)"):
        parse_last_birth(header, "2024-05-06 09:00,1980-01-20,-33.9,151.2")


@pytest.mark.parametrize(
    ("name", "cell", "expected"),
    [("Approximate time of birth", "22:00", "T22:00"), ("Town I was born in", "Lyon", "T08:15")],
)
def test_unread_column_that_names_the_birth_requires_an_option(name, cell, expected):
    lines = (f"dob,time,city,birth_hospital,{name}", f"1980-01-20,09:15,Leeds,St James,{cell}")
    with raises_error("ambiguous_column", column=name) as raised:
        parse_last_birth(*lines)
    use_column, ignore_column = raised.value.remedies
    assert expected in parse_last_birth(*lines, **use_column.settings)[0]
    assert "T09:15" in parse_last_birth(*lines, **ignore_column.settings)[0]


@pytest.mark.parametrize(
    ("names", "cells"),
    [
        ("country,school_city", "Canada,Toronto"),
        ("Country where born", "Canada"),
        ("State or country", "Canada"),
        ("country_iso2", "CA"),
        ("state_abbr", "ON"),
        ("ST", "ON"),
    ],
)
def test_region_column_selects_the_town(names, cells):
    assert parse_last_birth(f"dob,tob,city,{names}", f"1980-01-20,09:15,London,{cells}")[0] == "1980-01-20T14:15:00Z"


@pytest.mark.parametrize(
    ("names", "cells", "utc"),
    [
        ("time,AM or PM,lat,lon", "9:15,PM,48.86,2.34", "20:15"),
        ("time,lat,lon,East or West", "9:15,40.7,74,W", "13:15"),
        ("time,Time zone of birth place,lat,lon", "9:15,UTC,48.86,2.34", "09:15"),
        ("Time (UTC-5),dst,lat,lon", "9:15,yes,40.7,-74", "13:15"),
        ("time,tz_hour,tz_min,lat,lon", "9:15,5.0,30.0,19.07,72.88", "03:45"),
        ("time,tz_hour,tz_min,lat,lon", "9:15,-2,-30,47.56,-52.71", "11:45"),
    ],
)
def test_column_that_modifies_the_time_is_applied(names, cells, utc):
    assert parse_last_birth(f"date,{names}", f"1975-07-20,{cells}")[0] == f"1975-07-20T{utc}:00Z"


def test_dates_that_a_spreadsheet_converted_in_the_wrong_order_are_rejected():
    rows = [f"{1970 + n}-03-{1 + n:02},10:00,48.86,2.34" for n in range(10)] + ["20/01/1980,10:00,48.86,2.34"]
    for options in ({}, {"date_order": "day_first"}):
        with raises_error("invalid_date", "swapped", "20/01/1980", row=2, column="date"):
            parse_last_birth("date,time,lat,lon", *rows, **options)
    assert parse_last_birth("date,time,lat,lon", "1970-03-25,10:00,48.86,2.34", *rows)[0] == "1980-01-20T09:00:00Z"


def test_date_order_of_the_model_does_not_override_that_of_the_file():
    table = build_table("date,time,lat,lon,event_date", "20/01/1980,10:00,48.86,2.34,01/02/2005")
    with raises_error("ambiguous_date", column="event_date"):
        require_births(table, PredictOptions(), default_order="month_first")
    assert require_births(table, PredictOptions(), default_order="day_first").options.date_order == "day_first"


def test_timestamp_that_contradicts_the_date_parts_requires_an_option():
    header = "Timestamp,Year,Month,Day,Hour,Minute,lat,lon"
    assert parse_last_birth(header, "1980-01-20 14:30,1980,1,20,14,30,48.86,2.34")[0] == "1980-01-20T13:30:00Z"
    lines = (header, "2024-05-06 09:00,1980,1,20,14,30,48.86,2.34")
    with raises_error("ambiguous_column", column="Timestamp") as raised:
        parse_last_birth(*lines)
    assert parse_last_birth(*lines, **raised.value.remedies[0].settings)[0] == "1980-01-20T13:30:00Z"


@pytest.mark.parametrize(
    ("names", "cells"), [("birth_coordinates", "48.86 2.34"), ("birthplace_lat,birthplace_lon", "48.86,2.34")]
)
def test_coordinates_whose_header_names_the_birth_are_preferred(names, cells):
    assert parse_last_birth(f"dob,tob,lat,lon,{names}", f"1980-01-20,9:00,53.8,-1.55,{cells}")[1:] == (48.86, 2.34)
