"""A run as a notebook draws it."""

from evenhand.report.page import environment
from evenhand.report.run import next_steps, run_view
from evenhand.results.run import Run


def html(run: Run) -> str:
    view = run_view(run.result, brief=True)
    causes = [("", f"{count}, such as {example}" if example else count) for count, example in view.causes.values()]
    rows = [row for row in view.score_rows() if row != view.headline.fact]
    rows += [*causes, *view.closing_rows(), ("Folder", str(run.folder))]
    notes = [view.scripted, *view.notes, *next_steps(run.result, run.folder)]
    return environment().get_template("notebook.html").render(view=view, score=run.result.score, rows=rows, notes=notes)
