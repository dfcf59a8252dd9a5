//! Drives the engine from start to end, on a clock that jumps to whatever is due next.

use argosy_engine::{Effect, Event};
use argosy_local::Host;
use jiff::Timestamp;

/// All that is around a run: its host, its backend, and the people who edit its workflow.
pub(crate) trait World {
    fn host(&mut self) -> &mut Host;
    /// Has the backend tell a run that has just been restored of its executions.
    fn attach(&mut self);
    /// What the backend has yet to tell the run.
    fn take_events(&mut self) -> Vec<Event>;
    fn next_happening(&self) -> Option<Timestamp>;
    /// Does what is due by the host's time.
    fn happen(&mut self);
    /// Whether someone is about to edit the workflow. Time stands still until then.
    fn has_edits(&self) -> bool;
    /// Edits the stored workflow, and drops the run.
    fn edit(&mut self);
    fn carry_out(&mut self, effect: Effect);
    /// Whether the run's own alarms ring once nothing else is to happen.
    fn lets_time_run_out(&self) -> bool;
    /// Whether there is no use in going on.
    fn is_given_up(&self) -> bool;
}

/// Returns when the workflow has finished, when the world gives up, or when nothing is due any more.
pub(crate) fn drive(world: &mut impl World) -> serde_json::Result<()> {
    while !world.host().is_finished && !world.is_given_up() {
        let (events, happening, has_edits) = (world.take_events(), world.next_happening(), world.has_edits());
        let hears_alarms = happening.is_some() || world.lets_time_run_out();
        let host = world.host();
        let Some(run) = &mut host.run else {
            host.restore()?;
            world.attach();
            continue;
        };
        let has_news = !host.events.is_empty() || !events.is_empty();
        for event in host.events.drain(..).chain(events) {
            run.observe(event);
        }
        let alarm = run.next_deadline();
        if has_news || alarm.is_some_and(|alarm| alarm <= host.now) {
            advance(world);
            continue;
        }
        match happening.into_iter().chain(alarm.filter(|_| hears_alarms)).min().filter(|_| !has_edits) {
            Some(moment) => {
                host.now = host.now.max(moment);
                world.happen();
            }
            None if !run.is_stored() => {
                run.flush();
                advance(world);
            }
            None if has_edits => world.edit(),
            None => break,
        }
    }
    Ok(())
}

fn advance(world: &mut impl World) {
    let Host { run, now, .. } = world.host();
    for effect in run.as_mut().map(|run| run.advance(*now)).unwrap_or_default() {
        world.carry_out(effect);
    }
}
