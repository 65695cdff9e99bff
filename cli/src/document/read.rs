//! From YAML events to the core's tree, which keeps lines, repeated keys and scalars as typed.

use std::collections::{HashMap, HashSet};

use a2a_router::config::{Entry, Node, Problem, Value};
use granit_parser::{Event, Options, Parser, ScalarStyle, ScanError, StrInput};

const MAX_DEPTH: usize = 64;

/// The most that aliases may add: a few lines of them could otherwise fill the memory.
const MAX_ALIASED_BYTES: usize = 256 << 20;

const MERGE_KEY: &str = "<<";

const COMMENT_FIX: &str = "start comments with #, not //";
const NO_BREAK_SPACE: char = '\u{a0}';
const NO_BREAK_FIX: &str =
    "replace the no-break spaces, which come with pasted text, by plain ones";

pub fn parse(text: &str) -> Result<Node, Problem> {
    let text = text.trim_start_matches('\u{feff}');
    if text.contains('\0') {
        return Err(problem(0, "the file has NUL bytes", "save it as UTF-8"));
    }
    let mut options = Options::default();
    options.emit_comments = false;
    let mut reader = Reader {
        text,
        parser: Parser::new_from_str_with_options(text, options),
        anchors: HashMap::new(),
        aliased_bytes: 0,
    };
    let mut root = None;
    loop {
        match reader.next()? {
            (Event::StreamEnd { .. }, _) => break,
            (
                Event::StreamStart { .. } | Event::DocumentStart { .. } | Event::DocumentEnd { .. },
                _,
            ) => {}
            (event, line) => match reader.node(event, line, 0)? {
                node if node.value == Value::Null => {}
                node if root.is_none() => root = Some(node),
                _ => {
                    let fix = "merge it into the first, and remove the `---` between them";
                    return Err(problem(line, "a second YAML document starts here", fix));
                }
            },
        }
    }
    let fix = "`a2a-router --help` shows a small router file";
    root.ok_or_else(|| problem(0, "the file is empty", fix))
}

struct Reader<'a> {
    text: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node>,
    aliased_bytes: usize,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<(Event<'a>, u32), Problem> {
        match self.parser.next() {
            Some(Ok((event, span))) => {
                let line = span.start.line() as u32;
                reject_pasted(&event, line)?;
                Ok((event, line))
            }
            Some(Err(error)) => Err(self.syntax_problem(&error)),
            None => Err(problem(0, "the file ends too soon", "complete it")),
        }
    }

    fn node(&mut self, event: Event, line: u32, depth: usize) -> Result<Node, Problem> {
        if depth > MAX_DEPTH {
            return Err(too_deep(line));
        }
        let (value, anchor) = match event {
            Event::Alias { anchor_id, .. } => return self.alias(anchor_id, line, depth),
            Event::Scalar { tag: Some(tag), .. } if !tag.is_yaml_core_schema() => {
                let message = format!("the YAML tag {tag} has no meaning here");
                return Err(problem(line, &message, "put the value in quotes"));
            }
            Event::Scalar {
                value: text,
                style,
                anchor_id: anchor,
                tag,
                ..
            } => {
                let is_text = !matches!(style, ScalarStyle::Plain { .. })
                    || tag.is_some_and(|tag| tag.suffix() == "str");
                if is_text {
                    (Value::Text(text.into()), anchor)
                } else {
                    (Value::unquoted(&text), anchor)
                }
            }
            Event::SequenceStart {
                anchor_id: anchor, ..
            } => (self.list(depth)?, anchor),
            Event::MappingStart {
                anchor_id: anchor, ..
            } => (self.map(depth)?, anchor),
            _ => return Err(problem(line, "a value is missing", "add it")),
        };
        let node = Node { value, line };
        if anchor != 0 {
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    fn list(&mut self, depth: usize) -> Result<Value, Problem> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd { .. }, _) => return Ok(Value::List(items)),
                (event, line) => items.push(self.node(event, line, depth + 1)?),
            }
        }
    }

    fn map(&mut self, depth: usize) -> Result<Value, Problem> {
        let (mut entries, mut merged) = (Vec::new(), Vec::new());
        loop {
            let (key, line) = match self.next()? {
                (Event::MappingEnd { .. }, _) => break,
                (
                    Event::Scalar {
                        value: key,
                        anchor_id: 0,
                        ..
                    },
                    line,
                ) => (key.into_owned(), line),
                (event, line) => match self.node(event, line, depth + 1)?.value.as_text() {
                    Some(key) => (key.into(), line),
                    None => {
                        let fix = "put a value that starts with `{` or `[` in quotes";
                        return Err(problem(line, "a key must be text", fix));
                    }
                },
            };
            let (event, value_line) = self.next()?;
            let mut node = self.node(event, value_line, depth + 1)?;
            if node.value == Value::Null {
                // The parser places a missing value at whatever comes next.
                node.line = line;
            }
            match key.as_str() {
                MERGE_KEY => merge(node, line, &mut merged)?,
                _ => entries.push(Entry { key, line, node }),
            }
        }
        if !merged.is_empty() {
            let mut taken: HashSet<_> = entries.iter().map(|entry| entry.key.clone()).collect();
            for mapping in merged {
                // A key that one mapping repeats stays repeated, to be reported.
                let start = entries.len();
                entries.extend(mapping.into_iter().filter(|new| !taken.contains(&new.key)));
                taken.extend(entries[start..].iter().map(|entry| entry.key.clone()));
            }
        }
        Ok(Value::Map(entries))
    }

    fn alias(&mut self, anchor: usize, line: u32, depth: usize) -> Result<Node, Problem> {
        let Some(node) = self.anchors.get(&anchor) else {
            let fix = "move the alias out of the value that it names";
            return Err(problem(line, "an alias refers to itself", fix));
        };
        self.aliased_bytes += weight(node, depth).ok_or_else(|| too_deep(line))?;
        if self.aliased_bytes > MAX_ALIASED_BYTES {
            let message = format!("aliases expand to over {} MiB", MAX_ALIASED_BYTES >> 20);
            return Err(problem(line, &message, "use fewer or smaller ones"));
        }
        Ok(node.clone())
    }

    fn syntax_problem(&self, error: &ScanError) -> Problem {
        let (line, column) = (error.marker().line(), error.marker().col());
        let source = self.text.lines().nth(line.saturating_sub(1)).unwrap_or("");
        // The parser often stumbles a little after the cause.
        let nearby = self.text.lines().take(line).skip(line.saturating_sub(4));
        let nearby: Vec<_> = nearby.map(str::trim_ascii_start).collect();
        let fix = if source.trim_start_matches(' ').starts_with('\t') {
            "indent with spaces, not tabs"
        } else if source.chars().nth(column) == Some('*') {
            "define the anchor first, or quote the value, as in \"*.example.com\""
        } else if self.text.contains("```") {
            "remove the ``` lines around the file"
        } else if nearby.iter().any(|line| line.contains(NO_BREAK_SPACE)) {
            NO_BREAK_FIX
        } else if nearby.iter().any(|line| line.starts_with("//")) {
            COMMENT_FIX
        } else {
            "check the indentation, quotes, brackets and the space after `:`, on and just above this line"
        };
        let message = format!("not valid YAML or JSON: {}", error.info());
        problem(line as u32, &message, fix)
    }
}

/// YAML takes these for part of a name, which would then never match.
fn reject_pasted(event: &Event, line: u32) -> Result<(), Problem> {
    let Event::Scalar {
        value,
        style: ScalarStyle::Plain { .. },
        ..
    } = event
    else {
        return Ok(());
    };
    if value.contains(NO_BREAK_SPACE) {
        return Err(problem(
            line,
            "this line has a no-break space",
            NO_BREAK_FIX,
        ));
    }
    if value.starts_with("// ") {
        return Err(problem(line, "this line is not a comment", COMMENT_FIX));
    }
    if value.starts_with(['“', '‘']) {
        return Err(problem(
            line,
            "this line has curly quotes",
            "use straight ones: \" or '",
        ));
    }
    Ok(())
}

fn merge(node: Node, line: u32, merged: &mut Vec<Vec<Entry>>) -> Result<(), Problem> {
    match node.value {
        Value::Map(entries) => merged.push(entries),
        Value::List(items) => {
            for item in items {
                merge(item, line, merged)?;
            }
        }
        _ => {
            let fix = "write `<<: *name`, where `&name` marks a mapping";
            return Err(problem(line, "`<<` can merge only mappings", fix));
        }
    }
    Ok(())
}

/// Roughly the bytes that a copy takes, unless it would be too deep at `depth`.
fn weight(node: &Node, depth: usize) -> Option<usize> {
    let content = match &node.value {
        _ if depth > MAX_DEPTH => None,
        Value::List(items) => items.iter().map(|item| weight(item, depth + 1)).sum(),
        Value::Map(entries) => entries
            .iter()
            .map(|entry| Some(entry.key.len() + weight(&entry.node, depth + 1)?))
            .sum(),
        scalar => Some(scalar.as_text().map_or(0, str::len)),
    };
    Some(size_of::<Entry>() + content?)
}

fn too_deep(line: u32) -> Problem {
    let message = format!("values are nested more than {MAX_DEPTH} deep");
    problem(line, &message, "check the indentation and the brackets")
}

fn problem(line: u32, message: &str, fix: &str) -> Problem {
    Problem {
        line,
        message: message.into(),
        fix: fix.into(),
    }
}
