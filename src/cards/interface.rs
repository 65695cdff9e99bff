//! What becomes of each interface that a backend declares, in any encoding and version.

use std::collections::BTreeSet;

use super::address::{Address, PrivateAddresses};
use super::{CardError, CardTenant, CardView, NO_INTERFACES};
use crate::protocol::{Binding, Version, encode_segment};

/// An interface as a card states it. A missing field is empty, as in protobuf.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Interface {
    pub url: String,
    pub binding: String,
    pub version: String,
    pub tenant: String,
}

impl Interface {
    /// One of 0.3's `url` and `additionalInterfaces`, whose transport defaults to JSON-RPC.
    pub fn legacy(url: String, mut binding: String) -> Self {
        if binding.is_empty() {
            binding = Binding::JsonRpc.name().into();
        }
        Self {
            url,
            binding,
            version: "0.3".into(),
            tenant: String::new(),
        }
    }
}

/// Takes one card's interfaces, and remembers the backend's addresses among them.
pub struct Publisher<'a> {
    view: &'a CardView,
    private: PrivateAddresses,
    listed: BTreeSet<Interface>,
    declared_any: bool,
    kept_any: bool,
}

impl<'a> Publisher<'a> {
    pub fn new(view: &'a CardView) -> Self {
        Self {
            view,
            private: PrivateAddresses::new(view),
            listed: BTreeSet::new(),
            declared_any: false,
            kept_any: false,
        }
    }

    /// The public form of an interface, or `None` if the router would refuse it.
    pub fn publish(&mut self, declared: &Interface) -> Option<Interface> {
        self.declared_any = true;
        self.private.note(&declared.url);
        let public = public_form(self.view, declared)?;
        self.kept_any = true;
        Some(public)
    }

    /// The same for an entry of a list, where interfaces that become equal are given once.
    pub fn publish_listed(&mut self, declared: &Interface) -> Option<Interface> {
        let public = self.publish(declared)?;
        self.listed.insert(public.clone()).then_some(public)
    }

    /// Starts another list: a card for both versions repeats its interfaces.
    pub fn end_list(&mut self) {
        self.listed.clear();
    }

    pub fn finish(self) -> Result<PrivateAddresses, CardError> {
        match (self.declared_any, self.kept_any) {
            (false, _) => Err(NO_INTERFACES),
            (true, false) => Err(CardError::NoInterface),
            (true, true) => Ok(self.private),
        }
    }
}

fn public_form(view: &CardView, declared: &Interface) -> Option<Interface> {
    let version = if declared.version.starts_with("0.") {
        Version::V0_3
    } else {
        Version::V1_0
    };
    let &(binding, _) = view.interfaces.iter().find(|(binding, accepted)| {
        *accepted == version && binding.name().eq_ignore_ascii_case(&declared.binding)
    })?;

    let mut url = format!("{}{}", view.origin, view.path);
    let tenant = match (&view.tenant, version, binding) {
        (CardTenant::Backends(open), ..) if open.contains(&binding) => &declared.tenant,
        (CardTenant::Backends(_), ..) => "",
        (CardTenant::Is(tenant), Version::V1_0, _) => tenant,
        // 0.3 has no tenant field, so the URL carries it, and a gRPC address has no room.
        (CardTenant::Is(_), Version::V0_3, Binding::Grpc) => return None,
        (CardTenant::Is(tenant), Version::V0_3, _) => {
            url = format!("{url}/{}", encode_segment(tenant));
            ""
        }
    };

    // A URL that already leads here keeps its spelling, so that signatures survive.
    let (ours, theirs) = (Address::parse(&url), Address::parse(&declared.url));
    let url = match binding {
        // grpcio takes only `host:port`, and tonic takes that too.
        Binding::Grpc if !theirs.is_origin_of(&ours) => ours.host_and_port(),
        Binding::JsonRpc | Binding::Rest if !theirs.is_same_url(&ours) => url,
        _ => declared.url.clone(),
    };
    Some(Interface {
        url,
        tenant: tenant.into(),
        ..declared.clone()
    })
}
