"""What several folders of tests share, and what only Madang's own tests need."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
