//! Puts together what planning has found and decided for each pool.

use std::{collections::BTreeMap, sync::Arc};

use berth_api::Reason;
use berth_placement::{Refusal, Reservation, Zoning};

use super::{
    answer::Answer,
    assign::assign,
    outcome::{ClusterOutcome, Outcome, PoolOutcome},
    record::record,
    separation::{shared_host, zone_skew},
    template_size,
};
use crate::{
    planning::{
        batched::BatchedPool,
        debts::Debts,
        host_names::HostNames,
        pool::PoolState,
        request::{PlanRequest, zone_rivals},
        yielding::Planned,
        zone_search::GroupPlacement,
    },
    pools::tenant::Tenant,
};

pub(crate) fn add_outcomes(outcome: &mut Outcome, tenants: &[&Tenant], Planned { request, plan }: Planned) {
    let rivals = zone_rivals(&request);
    let PlanRequest { pools, input, mut debts, mode, cpus_differ, ref names, ref sites_that_pin } = request;
    let mut planned_room: BTreeMap<usize, Vec<Reservation>> = BTreeMap::new();
    plan.reservations(&input).for_each(|(position, reserved)| planned_room.entry(position).or_default().push(reserved));

    let allowances_left = Arc::new(plan.allowances_left(&input));
    let mut by_cluster: BTreeMap<(&str, &str), Vec<PoolOutcome>> = BTreeMap::new();
    for (position, ((batched, pool), zone_rivals)) in pools.into_iter().zip(&input.pools).zip(rivals).enumerate() {
        debts[position].promise(&plan.drawn_by(pool));
        let Some(plan) = plan.pool(&pool.id) else { continue };
        let answer = Answer { input: &input, pool, plan, mode, cpus_differ, sites_that_pin, zone_rivals };
        let mut of_pool = of_pool(batched, &answer, position, names);
        of_pool.reservations.extend(planned_room.remove(&position).into_iter().flatten());
        of_pool.debts = std::mem::take(&mut debts[position]);
        of_pool.allowances_left = allowances_left.clone();
        by_cluster.entry(pool.id.cluster_key()).or_default().push(of_pool);
    }
    for &tenant in tenants {
        let pools = by_cluster.remove(&(tenant.namespace(), tenant.name())).unwrap_or_default();
        outcome.clusters.push(ClusterOutcome { tenant: tenant.clone(), input: outcome.inputs.len(), pools });
    }
    if input.hosts.is_some() {
        outcome.host_names = names.clone();
    }
    outcome.inputs.push(input);
    outcome.plans.push(plan);
}

fn of_pool(mut batched: BatchedPool, answer: &Answer, position: usize, names: &Arc<HostNames>) -> PoolOutcome {
    let assigned = assign(&batched, answer);
    let reservations = batched.reservations().collect();
    let template_size = template_size::of_template(&batched);
    let places: Vec<_> = batched.state.placed.drain(..).map(|placed| placed.place).chain(assigned.places).collect();
    let record = record(&batched, answer, &places, assigned.cpu_model);

    let BatchedPool { state: PoolState { spec, mut waiting, unready, .. }, zones, batches, obstacle, .. } = batched;
    waiting.extend(assigned.waiting);
    let needs = batches.first().map(|batch| &batch.needs);
    let too_many = spec.cut_to.map(|most| {
        Reason::TooManyReplicas
            .because(format!("it wants {} machines, and only {most} more are planned", spec.replicas))
    });
    let first_wait = waiting.first().map(|(_, finding)| finding.clone());
    let mut outcome = PoolOutcome {
        id: answer.pool.id.clone(),
        kind: spec.kind,
        alias: spec.alias.clone(),
        replicas: spec.replicas,
        finding: obstacle.or(assigned.shortfall).or(too_many).or(first_wait).unwrap_or(Reason::Placed.because("")),
        news: zones.news.filter(|_| places.iter().any(|place| place.is_new)),
        deadline: zones.deadline,
        overdue: zones.overdue,
        crowding: None,
        zone_skew: None,
        is_left_to_platform: zones.is_for_any_zone,
        is_spread: answer.pool.zoning == Zoning::Spread && !answer.pool.control_plane && !zones.is_for_any_zone,
        is_gathering: zones.group_placement == GroupPlacement::Gathering,
        lacks_room: answer.plan.batches.iter().flat_map(|batch| &batch.refusal).any(Refusal::is_for_lack_of_room),
        template_fault: spec.template.clone().err().or_else(|| needs?.as_ref().err().cloned()),
        exclusive_claim: needs.and_then(|needs| needs.as_ref().ok()?.exclusive_claims.first().cloned()),
        host_names: names.clone(),
        architecture: batches.first().map(|batch| batch.architecture).unwrap_or_default(),
        preempts_on: answer.plan.batches.iter().flat_map(|batch| batch.preempts_on.iter().cloned()).collect(),
        debts: Debts::default(),
        allowances_left: Arc::default(),
        position,
        reservations,
        record,
        template_size,
        spec,
        places,
        waiting,
        unready,
    };
    judge_separation(&mut outcome, answer);
    outcome
}

fn judge_separation(outcome: &mut PoolOutcome, answer: &Answer) {
    let is_rolling = outcome.places.iter().any(|place| place.revision != outcome.spec.revision);
    if answer.pool.control_plane {
        outcome.crowding = shared_host(outcome);
    } else if !is_rolling && let Some((skew, finding)) = zone_skew(outcome, answer.input, answer.pool) {
        outcome.zone_skew = Some(skew);
        outcome.crowding = finding;
    }
}
