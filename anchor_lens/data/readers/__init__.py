"""Read questions from a name, a file or objects in memory."""

from anchor_lens.data.readers.load import load_questions as load_questions
