"""Save a copy of a workbook, with a CSV file as its first sheet."""

import argparse
import csv
import re
from pathlib import Path

from openpyxl import load_workbook
from openpyxl.styles import Font

NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?")  # 007 is a code, and stays a text.

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("workbook", type=Path)
parser.add_argument("totals", type=Path)
parser.add_argument("target", type=Path)
given = parser.parse_args()

workbook = load_workbook(given.workbook)
for other in workbook:  # Excel types into every sheet that is selected.
    other.sheet_view.tabSelected = False
sheet = workbook.active = workbook.create_sheet("Totals", 0)
with given.totals.open(newline="", encoding="utf-8-sig") as file:
    for y, row in enumerate(csv.reader(file), 1):
        for x, text in enumerate(row, 1):
            is_number = NUMBER.fullmatch(text)
            cell = sheet.cell(y, x, float(text) if is_number else text)
            cell.data_type = "n" if is_number else "s"  # A text that begins with = is no formula.
            cell.font = Font(bold=y == 1)
workbook.save(given.target)
print(f"Saved {given.target}, with {sheet.max_row} rows in the sheet {sheet.title!r}.")
