//! Tells echoes of our own writes from other writers' changes, by version alone.

use argosy_runtime::{Object, is_newer};

/// What the watch has shown that we have not acted on.
#[derive(Debug)]
pub(super) enum News {
    Changed(Object),
    /// At this version, or at an unknown one if it is empty.
    Left(String),
}

#[derive(Debug, Default)]
pub(super) struct Versions {
    /// The newest that we have read or written.
    current: String,
    /// The newest that we have written.
    written: String,
    /// The newest that the watch has shown.
    heard: String,
    in_watch: bool,
    /// An echo may come before the reply to its write, so this is no proof of a change while one is in flight.
    news: Option<News>,
}

impl Versions {
    pub(super) fn current(&self) -> &str {
        &self.current
    }

    pub(super) fn applied(&mut self, object: Object) {
        self.in_watch = true;
        self.heard.clone_from(&object.header.resource_version);
        self.news = Some(News::Changed(object));
        self.drop_old_news();
    }

    pub(super) fn left(&mut self, version: String) {
        self.in_watch = false;
        self.heard.clone_from(if version.is_empty() { &self.written } else { &version });
        self.news = Some(News::Left(version));
        self.drop_old_news();
    }

    pub(super) fn wrote(&mut self, version: String) {
        self.read(&version);
        self.written = version;
    }

    pub(super) fn read(&mut self, version: &str) {
        version.clone_into(&mut self.current);
        self.drop_old_news();
    }

    pub(super) fn has_news(&self) -> bool {
        self.news.is_some()
    }

    pub(super) fn take_news(&mut self) -> Option<News> {
        self.news.take()
    }

    /// Whether the watch has no more echoes to bring, which a new task would take for the workflow's present state.
    pub(super) fn is_settled(&self) -> bool {
        !self.in_watch && self.news.is_none() && !is_newer(&self.written, &self.heard)
    }

    fn drop_old_news(&mut self) {
        self.news.take_if(|news| match news {
            News::Changed(object) => !is_newer(&object.header.resource_version, &self.current),
            News::Left(version) => !version.is_empty() && !is_newer(version, &self.current),
        });
    }
}

#[cfg(test)]
mod tests {
    use argosy_runtime::Header;

    use super::*;

    fn at(version: u32) -> Object {
        Object { header: Header { resource_version: version.to_string(), ..Header::default() }, body: "".into() }
    }

    fn running_at(version: u32) -> Versions {
        let mut versions = Versions::default();
        versions.applied(at(version));
        versions.read(&version.to_string());
        versions
    }

    #[test]
    fn an_echo_is_dropped_whether_it_comes_before_or_after_the_reply() {
        let mut versions = running_at(8);
        versions.applied(at(9));
        versions.wrote("9".into());
        assert!(!versions.has_news());
        versions.wrote("10".into());
        versions.wrote("11".into());
        versions.applied(at(10));
        assert!(!versions.has_news());
    }

    #[test]
    fn a_change_that_overtakes_the_reply_is_kept() {
        let mut versions = running_at(8);
        versions.applied(at(9));
        versions.applied(at(10));
        versions.wrote("9".into());
        assert!(matches!(versions.take_news(), Some(News::Changed(object)) if object.header.resource_version == "10"));
    }

    #[test]
    fn a_task_outlives_the_echoes_of_its_writes() {
        let mut versions = running_at(1);
        versions.wrote("9".into());
        versions.left("3".into());
        assert!(!versions.is_settled());
        versions.applied(at(4));
        assert!(!versions.is_settled() && !versions.has_news());
        versions.left("9".into());
        assert!(versions.is_settled());
    }

    #[test]
    fn leaving_later_or_during_a_gap_is_news() {
        for version in ["6", ""] {
            let mut versions = running_at(5);
            versions.left(version.into());
            assert!(matches!(versions.take_news(), Some(News::Left(_))) && versions.is_settled());
        }
    }
}
