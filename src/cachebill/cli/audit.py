"""`cachebill audit`"""

from pathlib import Path

import click

from cachebill.app.auditing.audit import add_outcomes, make_audit
from cachebill.app.auditing.webhook import notify
from cachebill.app.output_files import HTML_REPORT, check_output, open_output
from cachebill.cli import options
from cachebill.core.query import Selection
from cachebill.views.apply_options import UNNAMED
from cachebill.views.audit import audit_lines, audit_record, write_audit_csv
from cachebill.views.data import write_json
from cachebill.views.terminal import notes, show


@click.command("audit")
@options.paths_or_example
@click.option("--all", "in_full", is_flag=True, help="Show every recommendation, model, finding and alert.")
@click.option(
    "--html",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Also write a report with charts, as one file to share.",
)
@click.option("--excerpts", is_flag=True, help="Let that file show the prompt text around each change.")
@options.result_options
def command(
    paths: tuple[str, ...],
    in_full: bool,
    html: Path | None,
    excerpts: bool,
    selection: Selection,
    currency: str,
    output: str,
) -> None:
    """The bill and its largest parts, what to change and what that saves, then cache misses and alerts.

    PATH is a log file, an archive, a folder or - for standard input; nothing of it is stored. Without
    one, the ledger is read, with what is new in your coding agents' logs.

    \b
    Examples:
      cachebill audit --example
      cachebill audit logs/ --since 2026-10 --where customer=acme
      cachebill audit logs/ --html report.html
    """
    if excerpts and not html:
        raise click.UsageError("--excerpts belongs to --html FILE.")
    example = options.is_example()
    if html:
        check_output(html, HTML_REPORT, paths)
    warnings: list[str] = []
    traffic = options.traffic_from(paths, also_warn=warnings.append)
    audit = make_audit(traffic, selection, currency)
    audit.warnings = warnings
    options.warn_of_unknown_keys(traffic, selection)
    if not audit.total.calls:
        show([options.advice_when_empty(paths, selection)], err=output != "text")
    if example:
        audit.notes.insert(0, "This log is synthetic: its calls are made up.")
    if html:
        from cachebill.dashboard.pages.file import report_file
        from cachebill.dashboard.pages.words import source_name

        same_calls = options.for_apply(UNNAMED if paths else ())  # the file names no folder
        page = report_file(traffic, selection, audit, source_name(paths, example), same_calls, excerpts)
        with open_output(html, HTML_REPORT) as file:
            file.write(page.encode())
        show([f"Wrote {click.format_filename(html)}."], err=True)
    if not example:
        add_outcomes(audit, traffic, selection)
    if output == "json":
        write_json(audit_record(audit))
    elif output == "csv":
        write_audit_csv(audit)
        show(notes(audit.coverage_notes), err=True)
    elif audit.total.calls:
        show(audit_lines(audit, in_full, options.for_apply(paths)))
    if not example:
        notify(audit.alerts, once=not paths)
