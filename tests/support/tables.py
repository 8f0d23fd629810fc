"""Serializes a table in each supported file format."""

import csv
import io
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq


def as_csv(names, rows, encoding="utf-8", **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([names, *rows])
    return text.getvalue().encode(encoding)


def as_german_csv(names, rows):
    """Serialize as German Excel's "CSV UTF-8" does, with a title row above the table."""
    rows = [[str(cell).replace(".", ",") if isinstance(cell, float) else cell for cell in row] for row in rows]
    blank = [""] * len(names)
    return as_csv(["Übersicht, Stand 2024", *blank[1:]], [blank, names, *rows], "utf-8-sig", delimiter=";")


def as_workbook(**sheets):
    workbook = openpyxl.Workbook(write_only=True)
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    file = io.BytesIO()
    workbook.save(file)
    return file.getvalue()


def as_xlsx(names, rows):
    return as_workbook(Data=[names, *rows])


def as_parquet(names, rows):
    file = io.BytesIO()
    pq.write_table(pa.table(list(map(list, zip(*rows, strict=True))), names=names), file)
    return file.getvalue()


def as_json_lines(names, rows):
    return "".join(json.dumps(dict(zip(names, row, strict=True)), default=str) + "\n" for row in rows).encode()


def as_json(names, rows):
    return json.dumps([dict(zip(names, row, strict=True)) for row in rows], default=str, indent=1).encode()


SERIALIZERS = [as_csv, as_german_csv, as_xlsx, as_parquet, as_json_lines, as_json]
