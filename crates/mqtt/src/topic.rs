//! Topic names and filters, by section 4.7 of the MQTT specification.

pub const MAX_FILTER_LEVELS: usize = 200;

pub fn is_name(topic: &str) -> bool {
    // No early exit, so that it vectorises.
    !topic.bytes().fold(topic.is_empty(), |is_bad, byte| is_bad | matches!(byte, b'+' | b'#' | 0))
}

pub fn is_filter(filter: &str) -> bool {
    let is_level = |level: &str| matches!(level, "" | "+" | "#") || is_name(level);
    !filter.is_empty()
        && !filter.contains("#/")
        && filter.split('/').all(is_level)
        && filter.split('/').count() <= MAX_FILTER_LEVELS
}

pub fn matches(filter: &str, topic: &str) -> bool {
    if topic.starts_with('$') && filter.starts_with(['+', '#']) {
        return false;
    }
    let mut levels = topic.split('/');
    for wanted in filter.split('/') {
        if wanted == "#" {
            return true;
        } else if !levels.next().is_some_and(|level| wanted == "+" || wanted == level) {
            return false;
        }
    }
    levels.next().is_none()
}

/// Whether some topic matches both.
pub fn overlap(one: &str, other: &str) -> bool {
    let (mut ones, mut others) = (one.split('/'), other.split('/'));
    loop {
        match (ones.next(), others.next()) {
            (Some("#"), _) | (_, Some("#")) | (None, None) => return true,
            (Some(one), Some(other)) if one == other || one == "+" || other == "+" => {}
            _ => return false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_take_whole_levels_and_no_leading_dollar() {
        for (filter, topic) in [("a/#", "a"), ("a/+", "a/"), ("+/+", "/b"), ("#", "a/b"), ("$x/#", "$x/y")] {
            assert!(
                is_filter(filter) && matches(filter, topic) && overlap(filter, topic),
                "{filter} {topic}"
            );
        }
        for (filter, topic) in
            [("a/+", "a"), ("+", "/b"), ("a", "a/"), ("#", "$x"), ("+/y", "$x/y"), ("a", "A")]
        {
            assert!(!matches(filter, topic), "{filter} {topic}");
        }
        assert_eq!(["", "a#", "a/#/b", "a+/b", "a\0", &"/".repeat(200)].map(is_filter), [false; 6]);
        assert_eq!([overlap("a/+/c", "+/b/#"), overlap("a/+", "a/b/c")], [true, false]);
    }
}
