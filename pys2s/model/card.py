"""The credit in a model's card, which every model made from it must keep."""

import re
from pathlib import Path

_HEADING = "## Data and credit"
_SECTION = re.compile(rf"^{_HEADING}\s*$(.*?)(?=^#{{1,2}} |\Z)", re.MULTILINE | re.DOTALL)


def read_credit(folder: Path) -> str | None:
    """Returns the section of the folder's README.md that credits the training data, if any."""
    card = folder / "README.md"
    if not card.is_file():
        return None
    section = _SECTION.search(card.read_text("utf-8", "replace"))
    return section[1].strip() if section else None


def write_credit(folder: Path, credit: str) -> None:
    introduction = "This model was made from another, whose card gives the credit below."
    (folder / "README.md").write_text(f"{introduction}\n\n{_HEADING}\n\n{credit}\n", "utf-8")
