//! The engine's settings, kept up to date with the controller's ConfigMaps.

use std::sync::{Arc, Mutex};

use argosy_engine::Settings;
use argosy_runtime::{Environment, lock};

use crate::options::Options;

/// A handle that is cheap to clone.
#[derive(Clone)]
pub(crate) struct LiveSettings(Arc<Mutex<Arc<Settings>>>);

impl LiveSettings {
    pub(crate) fn new(environment: &Environment, options: &Options) -> Self {
        Self(Arc::new(Mutex::new(merge(environment, options))))
    }

    /// The settings as they are now. A run keeps those that it was restored with.
    pub(crate) fn current(&self) -> Arc<Settings> {
        lock(&self.0).clone()
    }

    /// Applies each change of either ConfigMap.
    pub(crate) async fn follow(self, mut environment: Environment, options: Options) {
        loop {
            tokio::select! {
                Ok(()) = environment.config.changed() => {}
                Ok(()) = environment.own_config.changed() => {}
                else => return,
            }
            *lock(&self.0) = merge(&environment, &options);
        }
    }
}

fn merge(environment: &Environment, options: &Options) -> Arc<Settings> {
    let own = environment.own_config.borrow();
    Arc::new(Settings {
        availability: own.availability.clone(),
        keeps_init_container: own.keep_init_container,
        ..options.settings(&environment.config.borrow(), &environment.namespace)
    })
}
