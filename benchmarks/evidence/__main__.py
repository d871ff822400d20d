"""Runs the cases that have no result yet, and writes docs/evidence.md's tables and figure from the result files."""

import shutil
from pathlib import Path

from benchmarks import harness
from benchmarks.evidence import cases, report
from benchmarks.evidence.running import Ledger

RESULTS, DOCS = Path(__file__).parent / "results", harness.ROOT / "docs"
PAGE, FIGURE = "evidence.md", "ablations.png"
_NEED_NO_FILES = ("corners", "pendulum")


def main(arguments: list[str] | None = None) -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {[*cases.TABLES, *cases.ABLATIONS]}; by default all")
    parser.add_argument(
        "--folder", type=Path, help="puts the results, the page and the figure there, and not in the tree"
    )
    parser.add_argument(
        "--quick", action="store_true", help="one short run of each method, on data that needs no files"
    )
    options = parser.parse_args(arguments)
    if unknown := set(options.parts) - {*cases.TABLES, *cases.ABLATIONS}:
        parser.error(f"there is no part {sorted(unknown)}; see --help")
    if options.validation:
        parser.error("every run records its validation score, so --validation is not needed")
    folder = options.folder or (harness.RUNS / "quick" if options.quick else None)
    ledger = Ledger(folder or RESULTS, *((None, 1) if options.quick else (options.data, options.seeds)), options.quick)
    parts = options.parts or (_NEED_NO_FILES if options.quick else [*cases.TABLES, *cases.ABLATIONS])
    for part in parts:
        lines = [cases.TABLES[part]] if part in cases.TABLES else cases.ABLATIONS[part].values()
        for case in (case for line in lines for case in line.values() if options.only in case.method):
            ledger.results(case, run=True)
        if part in cases.TABLES:
            print(f"\n{part}\n\n{report.table(ledger, part)}\n", flush=True)
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(DOCS / PAGE, folder)
    report.write_tables(ledger, (folder or DOCS) / PAGE)
    report.write_figure(ledger, (folder or DOCS) / FIGURE)
    if not options.quick:
        report.verdicts(ledger)


if __name__ == "__main__":
    main()
