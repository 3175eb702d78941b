use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    CustomResourceExt,
    api::{Patch, PatchParams},
};
use regatta_runtime::{Key, Manager};
use regatta_simulation::{BoxError, Context, Simulation, State};
use serde_json::json;
use tokio::time::sleep;

use crate::{Greeting, GreetingSpec, install, tests::as_deployed};

/// Greets `name` from a ConfigMap of its own, which has each of these templates in turn. `None` deletes it.
async fn greet(context: Context, name: &str, templates: &[Option<&str>]) -> Result<(), BoxError> {
    let (maps, mut rng) = (context.api::<ConfigMap>(), context.named(name).rng());
    let greeting = Greeting::new(name, GreetingSpec { config_map: name.into(), name: name.into() });
    context.api().create(&Default::default(), &greeting).await?;
    for template in templates {
        match template {
            Some(template) => {
                let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"template": template}});
                maps.patch(name, &PatchParams::apply("user"), &Patch::Apply(map)).await?;
            }
            None => _ = maps.delete(name, &Default::default()).await?,
        }
        sleep(Duration::from_millis(rng.u64(..2000))).await;
    }
    Ok(())
}

fn shows(state: &State, name: &str, message: Option<&str>) -> bool {
    let status = state.get::<Greeting>(&Key::new("default", name)).and_then(|greeting| greeting.status.clone());
    status.is_some_and(|status| status.message.as_deref() == message)
}

#[test]
fn a_greeting_ends_with_the_last_template() {
    let rbac = Arc::new(as_deployed());
    let simulation = Simulation::new(|world| {
        let rbac = rbac.clone();
        world.manager("greeter", move |client| {
            let mut manager = Manager::new(rbac.client(client));
            install(&mut manager);
            manager
        });
        // Each returns to a state that it has had, which a cache that lags cannot tell from no change.
        let (hello, hi) = (Some("Hello, {name}"), Some("Hi {name}"));
        world.workload(async move |context| greet(context, "ann", &[hello, hi, hello]).await);
        world.workload(async move |context| greet(context, "bob", &[hi, None]).await);
        world.eventually("ann has the last template", |state| shows(state, "ann", Some("Hello, ann")));
        world.eventually("bob has no message", |state| shows(state, "bob", None));
    });
    simulation.crd(Greeting::crd()).seeds(0..60).check();
    assert_eq!(rbac.unused(), [""; 0]);
}
