// The search ignores case, accents and the style of quotation marks and dashes, since keyboards lack most of them.
// The vowel and tone marks of other scripts are no accents, and stay.

// These letters are not a plain one with an accent, so Unicode cannot take them apart.
const PLAIN_LETTERS = { ł: "l", ø: "o", đ: "d", ð: "d", ħ: "h", ı: "i", ŧ: "t", ß: "ss", æ: "ae", œ: "oe", þ: "th", ς: "σ" };

function folded(text) {
  const withPlainMarks = text.replace(/[‘’‚‛ʼʻʿʾ`´′]/g, "'").replace(/[“”„‟«»″]/g, '"').replace(/[\p{Pd}−]/gu, "-");
  const unaccented = withPlainMarks.normalize("NFKD").replace(/[\u0300-\u036f]/g, "").normalize("NFC").toLowerCase();
  return unaccented.replace(/[^\0-\x7f]/g, (letter) => PLAIN_LETTERS[letter] ?? letter).replace(/\s+/g, " ");
}

// The words and "quoted phrases" of a search. A phrase that is still being typed runs to the end.
const searchTerms = (search) => [...folded(search).matchAll(/"([^"]*)"?|\S+/g)].map(([word, phrase]) => phrase ?? word);

// The fields stay on lines of their own, so that no phrase runs from one into the next.
const searchable = (example) => (example.words ??= [example.id, example.question, example.answer, ...example.gold].map(folded).join("\n"));
