"""Corrects the workbook dates and times that calamine converts lossily.

A sheet stores each as a serial number of days plus a format. Calamine misreads a negative serial as a time of day, and
a midnight timestamp as a date. So the workbook is loaded again with replaced formats that expose the serial: as a
duration if the cell's format has a time, and as a number if it has only a date.
"""

import io
import re
import shutil
import zipfile
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from xml.parsers import expat

from python_calamine import CalamineSheet, CalamineWorkbook

STYLES_PATH = "xl/styles.xml"
DAY = timedelta(days=1)

_GENERAL_FORMAT, _DURATION_FORMAT = "0", "46"
_BUILTIN_DATE_IDS = range(14, 18)
_BUILTIN_TIME_IDS = (*range(18, 23), 45, 46, 47)
_LITERAL = re.compile(r'"[^"]*"|[\\_*].|\[[^]]*\]')

Element = tuple[str, dict[str, str]]  # tag name and attributes


@dataclass(frozen=True)
class SerialSheet:
    """A sheet loaded with replaced formats, so that its date cells are serial numbers."""

    sheet: CalamineSheet
    epoch: datetime

    def correct_cell(self, cell: date | time, serial: object) -> date | time | timedelta:
        try:
            if isinstance(serial, timedelta):
                return self._correct_time_cell(cell, serial)
            if isinstance(serial, float | int) and isinstance(cell, time) and (serial < 0 or self.epoch.year > 1900):
                timestamp = self.epoch + timedelta(seconds=round(serial * DAY.total_seconds()))
                return timestamp.date() if timestamp.time() == time() else timestamp
        except OverflowError:  # before the year 1
            pass
        return cell

    def _correct_time_cell(self, cell: date | time, serial: timedelta) -> date | time | timedelta:
        if serial <= -DAY:
            return self.epoch + serial
        if serial < timedelta():
            return serial
        return datetime.combine(cell, time()) if type(cell) is date else cell


def load_serial_sheet(archive: zipfile.ZipFile, sheet_name: str) -> SerialSheet | None:
    """Reload the sheet `sheet_name` with raw serials. Return None if the workbook has no date or time format."""
    formats = _read_cell_formats(archive) if STYLES_PATH in archive.namelist() else []
    if not any(re.search("[dmyhs]", code) for code in set(formats)):
        return None
    workbook = CalamineWorkbook.from_filelike(_replace_styles(archive, formats))
    return SerialSheet(workbook.get_sheet_by_name(sheet_name, load_merged_cells=False), _detect_epoch(archive))


def _find_elements(archive: zipfile.ZipFile, part: str, *names: str) -> list[Element]:
    elements: list[Element] = []

    def on_start_element(name: str, attributes: dict[str, str]) -> None:
        local_name = name.rpartition(":")[2]
        if local_name in names:
            elements.append((local_name, attributes))

    parser = expat.ParserCreate()
    parser.StartElementHandler = on_start_element
    with archive.open(part) as file:
        parser.ParseFile(file)
    return elements


def _read_cell_formats(archive: zipfile.ZipFile) -> list[str]:
    """Return each cell style's number format, in lower case and without literal text."""
    codes = dict.fromkeys(map(str, _BUILTIN_DATE_IDS), "d") | dict.fromkeys(map(str, _BUILTIN_TIME_IDS), "h")
    formats = []
    section = ""
    tags = ("numFmts", "cellStyleXfs", "cellXfs", "dxfs", "numFmt", "xf")
    for name, attributes in _find_elements(archive, STYLES_PATH, *tags):
        if name == "numFmt" and section == "numFmts":
            code = attributes.get("formatCode", "")[:255].lower()
            codes[attributes.get("numFmtId", "")] = _LITERAL.sub("", code)
        elif name == "xf" and section == "cellXfs":
            formats.append(codes.get(attributes.get("numFmtId", _GENERAL_FORMAT), ""))
        elif name not in ("numFmt", "xf"):
            section = name
    return formats


def _replace_styles(archive: zipfile.ZipFile, formats: list[str]) -> io.BytesIO:
    format_ids = [_DURATION_FORMAT if "h" in code or "s" in code else _GENERAL_FORMAT for code in formats]
    styles = "".join(f'<xf numFmtId="{format_id}"/>' for format_id in format_ids)
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as output_archive:
        output_archive.writestr(STYLES_PATH, f"<styleSheet><cellXfs>{styles}</cellXfs></styleSheet>")
        for name in set(archive.namelist()) - {STYLES_PATH}:
            if name.endswith((".xml", ".rels")):
                with archive.open(name) as part, output_archive.open(name, "w") as target:
                    shutil.copyfileobj(part, target)
    file.seek(0)
    return file


def _detect_epoch(archive: zipfile.ZipFile) -> datetime:
    """Return the epoch of negative serials. Excel writes none in the 1900 date system, and other writers disagree."""
    properties = dict(_find_elements(archive, "xl/workbook.xml", "workbookPr", "fileVersion"))
    if properties.get("workbookPr", {}).get("date1904") in ("1", "true"):
        return datetime(1904, 1, 1)
    is_xlsxwriter = properties.get("fileVersion", {}).get("rupBuild") == "4505"
    return datetime(1899, 12, 31 if is_xlsxwriter else 30)
