"""Whether an answer rests on its passage, on the question or on the model's memory."""
