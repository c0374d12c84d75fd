"""Read questions from a name, a file or objects in memory."""

from anchor_lens.data.readers.question_sources import load_questions as load_questions
