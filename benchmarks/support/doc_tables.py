"""Insertion of generated tables into the documentation."""

from tests.support.media import REPOSITORY_ROOT

BENCHMARKS_PAGE = REPOSITORY_ROOT / "docs" / "benchmarks.md"


def update_doc_table(marker_name, text, page_path=BENCHMARKS_PAGE):
    """Put `text` between `<!-- marker_name -->` and the next `<!-- end -->` in `page_path`."""
    prefix, marker, remainder = page_path.read_text().partition(f"<!-- {marker_name} -->\n")
    page_path.write_text(f"{prefix}{marker}{text}\n{remainder[remainder.index('<!-- end -->') :]}")
    print(text, end="\n\n")
