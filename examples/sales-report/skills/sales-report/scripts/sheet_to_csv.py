"""Save a sheet of a workbook as CSV, and print how it begins."""

import argparse
import csv
from pathlib import Path

from openpyxl import load_workbook

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("workbook", type=Path)
parser.add_argument("target", type=Path)
parser.add_argument("sheet", nargs="?")
given = parser.parse_args()

workbook = load_workbook(given.workbook, data_only=True)
name = given.sheet or workbook.sheetnames[0]
if name not in workbook:
    parser.error(f"there is no sheet {name!r}. The sheets are: {', '.join(workbook.sheetnames)}")
rows = [row for row in workbook[name].values if any(cell is not None for cell in row)]
with given.target.open("w", newline="", encoding="utf-8") as file:
    csv.writer(file).writerows(rows)

print(f"Saved {len(rows)} rows of the sheet {name!r}. They begin:")
for row in rows[:4]:
    print(*row, sep=", ")
