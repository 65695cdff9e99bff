//! Judging rules, and finding among thousands the few that could hold.

use std::hash::BuildHasher;
use std::rc::Rc;

use foldhash::fast::FixedState;
use foldhash::{HashMap, HashSet};

use super::AgentId;
use crate::config::{ClaimRule, ClaimValue, KeyDigest, Rule};
use crate::credentials::{Caller, Kinds};
use crate::protocol::Operation;

/// Up to this many rules are quicker to try than to look up.
const FEW_RULES: usize = 8;

/// What a rule is judged on.
#[derive(Clone, Copy)]
pub struct Ask<'a> {
    pub caller: Caller<'a>,
    pub tenant: Option<&'a str>,
    /// `None` asks whether some operation would be allowed.
    pub operation: Option<Operation>,
}

/// The first part of a rule that does not hold.
pub enum Failure<'a> {
    Operation,
    Tenant,
    ApiKey,
    Claim(&'a ClaimRule),
}

pub fn check_rule<'a>(rule: &'a Rule, ask: Ask) -> Result<(), Failure<'a>> {
    let is_asked = |listed: &Operation| ask.operation.is_none_or(|operation| operation == *listed);
    if rule
        .operations
        .as_ref()
        .is_some_and(|operations| !operations.iter().any(is_asked))
    {
        return Err(Failure::Operation);
    }
    if rule
        .tenants
        .as_ref()
        .is_some_and(|tenants| !ask.tenant.is_some_and(|tenant| tenants.contains(tenant)))
    {
        return Err(Failure::Tenant);
    }
    if rule
        .api_keys
        .as_ref()
        .is_some_and(|keys| !ask.caller.key().is_some_and(|key| keys.contains(key)))
    {
        return Err(Failure::ApiKey);
    }
    rule.claims
        .iter()
        .find(|claim| !claim_holds(claim, ask))
        .map_or(Ok(()), |claim| Err(Failure::Claim(claim)))
}

fn claim_holds(rule: &ClaimRule, ask: Ask) -> bool {
    let Some(claims) = ask.caller.claims() else {
        return false;
    };
    let expanded: Vec<_> = ask
        .tenant
        .into_iter()
        .flat_map(|tenant| rule.expand(tenant))
        .collect();
    claims.any_value(rule, &mut |value| {
        let listed: &HashSet<ClaimValue> = &rule.values;
        listed.contains(&value) || matches!(&value, ClaimValue::Text(text) if expanded.iter().any(|wanted| wanted == text))
    })
}

/// Rules in file order, each with its agent.
pub(super) struct RuleSet {
    pub rules: Vec<(AgentId, Rc<Rule>)>,
    pub kinds: Kinds,
    index: Option<Box<Index>>,
}

/// Files each rule under the values of its most telling part.
#[derive(Default)]
struct Index {
    /// By an anchor's hash. A collision only adds a rule to try.
    positions: HashMap<u64, Vec<usize>>,
    /// One rule and claim for each claim name that has anchors.
    claim_names: Vec<(Rc<Rule>, usize)>,
    /// Rules with no fixed value to file them under.
    unfiled: Vec<usize>,
}

/// A value that a request must have for some rule to hold.
#[derive(Hash)]
enum Anchor<'a> {
    Key(&'a KeyDigest),
    Tenant(&'a str),
    Claim(&'a [String], &'a ClaimValue<'a>),
}

/// The anchors of one part of a rule, and which claim it is, if it is one.
type Part = (Option<usize>, Vec<u64>);

impl RuleSet {
    pub fn new(rules: Vec<(AgentId, Rc<Rule>)>) -> Self {
        Self {
            kinds: rules
                .iter()
                .map(|(_, rule)| Kinds::of(rule))
                .fold(Kinds::default(), Kinds::union),
            index: (rules.len() > FEW_RULES).then(|| Box::new(Index::new(&rules))),
            rules,
        }
    }

    /// The agent of the first rule that holds.
    pub fn first(&self, ask: Ask) -> Option<AgentId> {
        let holds = |rule: &Rule| check_rule(rule, ask).is_ok();
        self.find(|index| index.anchors_of(ask), &holds)
            .map(|(agent, _)| *agent)
    }

    /// The first rule that holds whenever `rule` does, which may be `rule` itself.
    pub fn first_covering(&self, rule: &Rule) -> Option<&(AgentId, Rc<Rule>)> {
        let samples = |_: &Index| {
            parts(rule)
                .iter()
                .filter_map(|(_, anchors)| anchors.first().copied())
                .collect()
        };
        self.find(samples, &|earlier| covers(earlier, rule))
    }

    fn find(
        &self,
        anchors: impl FnOnce(&Index) -> Vec<u64>,
        test: &dyn Fn(&Rule) -> bool,
    ) -> Option<&(AgentId, Rc<Rule>)> {
        let Some(index) = &self.index else {
            return self.rules.iter().find(|(_, rule)| test(rule));
        };
        // A token may repeat a value thousands of times, and each test reads the token.
        let distinct = |mut items: Vec<u64>| {
            items.sort_unstable();
            items.dedup();
            items.into_iter()
        };
        let filed = distinct(anchors(index)).filter_map(|anchor| index.positions.get(&anchor));
        let positions = distinct(
            filed
                .chain([&index.unfiled])
                .flatten()
                .map(|at| *at as u64)
                .collect(),
        );
        positions
            .filter_map(|at| self.rules.get(at as usize))
            .find(|(_, rule)| test(rule))
    }
}

impl Index {
    fn new(rules: &[(AgentId, Rc<Rule>)]) -> Self {
        let parts: Vec<_> = rules.iter().map(|(_, rule)| parts(rule)).collect();
        let mut uses = HashMap::<u64, usize>::default();
        for anchor in parts.iter().flatten().flat_map(|(_, anchors)| anchors) {
            *uses.entry(*anchor).or_default() += 1;
        }
        let mut index = Self::default();
        let mut names = HashSet::default();
        for (position, ((_, rule), parts)) in rules.iter().zip(parts).enumerate() {
            // Many rules share an issuer or a scope, and differ in one other value.
            let rarest = parts
                .into_iter()
                .min_by_key(|(_, anchors)| anchors.iter().map(|anchor| uses[anchor]).max());
            let Some((claim, anchors)) = rarest else {
                index.unfiled.push(position);
                continue;
            };
            for anchor in anchors {
                index.positions.entry(anchor).or_default().push(position);
            }
            if let Some(claim) = claim
                && names.insert(&rule.claims[claim].path)
            {
                index.claim_names.push((rule.clone(), claim));
            }
        }
        index
    }

    fn anchors_of(&self, ask: Ask) -> Vec<u64> {
        let fixed = ask
            .caller
            .key()
            .map(Anchor::Key)
            .into_iter()
            .chain(ask.tenant.map(Anchor::Tenant));
        let mut anchors: Vec<_> = fixed.map(Anchor::id).collect();
        for (rule, claim) in &self.claim_names {
            let (Some(claims), claim) = (ask.caller.claims(), &rule.claims[*claim]) else {
                break;
            };
            claims.any_value(claim, &mut |value| {
                anchors.push(Anchor::Claim(&claim.path, &value).id());
                false
            });
        }
        anchors
    }
}

impl Anchor<'_> {
    fn id(self) -> u64 {
        FixedState::default().hash_one(self)
    }
}

fn parts(rule: &Rule) -> Vec<Part> {
    let keys = rule
        .api_keys
        .iter()
        .map(|keys| (None, keys.iter().map(|key| Anchor::Key(key).id()).collect()));
    let tenants = rule.tenants.iter().map(|tenants| {
        (
            None,
            tenants
                .iter()
                .map(|tenant| Anchor::Tenant(tenant).id())
                .collect(),
        )
    });
    let fixed_claims = rule
        .claims
        .iter()
        .enumerate()
        .filter(|(_, claim)| claim.templates.is_empty());
    let claims = fixed_claims.map(|(at, claim)| {
        (
            Some(at),
            claim
                .values
                .iter()
                .map(|value| Anchor::Claim(&claim.path, value).id())
                .collect(),
        )
    });
    keys.chain(tenants).chain(claims).collect()
}

/// Whether the `match` rule `wide` holds whenever `narrow` does.
pub(super) fn covers(wide: &Rule, narrow: &Rule) -> bool {
    let covers_claim = |wide: &ClaimRule| {
        narrow.claims.iter().any(|narrow| {
            narrow.path == wide.path
                && narrow.values.is_subset(&wide.values)
                && narrow
                    .templates
                    .iter()
                    .all(|template| wide.templates.contains(template))
        })
    };
    let covers_keys = |wide| {
        narrow
            .api_keys
            .as_ref()
            .is_some_and(|narrow| !narrow.is_empty() && narrow.is_subset(wide))
    };
    wide.claims.iter().all(covers_claim) && wide.api_keys.as_ref().is_none_or(covers_keys)
}
