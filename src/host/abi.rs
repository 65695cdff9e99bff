//! The host calls that carry request data. The SDK's own wrappers panic on a status that they
//! do not expect and on text that is not UTF-8, and copy every header once more.

use std::ptr::null_mut;

use proxy_wasm::types::{BufferType, MapType};

use crate::headers::Pair;
use crate::refusal::Reply;

const OK: u32 = 0;

#[link(wasm_import_module = "env")]
unsafe extern "C" {
    fn proxy_get_header_map_pairs(map: MapType, data: *mut *mut u8, size: *mut usize) -> u32;
    fn proxy_replace_header_map_value(
        map: MapType,
        name: *const u8,
        name_size: usize,
        value: *const u8,
        value_size: usize,
    ) -> u32;
    fn proxy_remove_header_map_value(map: MapType, name: *const u8, name_size: usize) -> u32;
    fn proxy_get_buffer_bytes(
        buffer: BufferType,
        start: usize,
        max: usize,
        data: *mut *mut u8,
        size: *mut usize,
    ) -> u32;
    fn proxy_set_buffer_bytes(
        buffer: BufferType,
        start: usize,
        replaced: usize,
        data: *const u8,
        size: usize,
    ) -> u32;
    fn proxy_get_property(
        path: *const u8,
        path_size: usize,
        data: *mut *mut u8,
        size: *mut usize,
    ) -> u32;
    fn proxy_set_property(
        path: *const u8,
        path_size: usize,
        value: *const u8,
        value_size: usize,
    ) -> u32;
    fn proxy_send_local_response(
        status: u32,
        details: *const u8,
        details_size: usize,
        body: *const u8,
        body_size: usize,
        headers: *const u8,
        headers_size: usize,
        grpc_status: i32,
    ) -> u32;
}

/// A header map in the ABI's encoding: a count, each pair's two sizes, then the texts, each
/// followed by a NUL.
pub struct HeaderMap(Vec<u8>);

impl HeaderMap {
    /// Empty if the host has no such map now.
    pub fn read(map: MapType) -> Self {
        // SAFETY: the host writes only to the two pointers.
        Self(
            receive(|data, size| unsafe { proxy_get_header_map_pairs(map, data, size) })
                .unwrap_or_default(),
        )
    }

    pub fn pairs(&self) -> Vec<Pair<'_>> {
        self.decode().unwrap_or_default()
    }

    fn decode(&self) -> Option<Vec<Pair<'_>>> {
        let (count, rest) = self.0.split_first_chunk()?;
        let (sizes, mut texts) =
            rest.split_at_checked(usize::from_le_bytes(*count).checked_mul(8)?)?;
        let mut next = |size: &[u8; 4]| {
            let (text, rest) = texts.split_at_checked(usize::from_le_bytes(*size))?;
            texts = rest.get(1..)?;
            Some(text)
        };
        let sizes = sizes.as_chunks().0.as_chunks().0;
        let mut pairs = Vec::with_capacity(sizes.len());
        for [name, value] in sizes {
            pairs.push((next(name)?, next(value)?));
        }
        Some(pairs)
    }

    fn encode(pairs: &[(String, Vec<u8>)]) -> Self {
        let texts = || {
            pairs
                .iter()
                .flat_map(|(name, value)| [name.as_bytes(), value])
        };
        let mut bytes = pairs.len().to_le_bytes().to_vec();
        bytes.extend(texts().flat_map(|text| text.len().to_le_bytes()));
        for text in texts() {
            bytes.extend_from_slice(text);
            bytes.push(0);
        }
        Self(bytes)
    }
}

/// Sets a header, or removes every copy of it. Says whether the host did.
pub fn edit_header(map: MapType, name: &str, value: Option<&[u8]>) -> bool {
    // SAFETY: the host only reads the slices.
    OK == unsafe {
        match value {
            Some(value) => proxy_replace_header_map_value(
                map,
                name.as_ptr(),
                name.len(),
                value.as_ptr(),
                value.len(),
            ),
            None => proxy_remove_header_map_value(map, name.as_ptr(), name.len()),
        }
    }
}

pub fn read_buffer(buffer: BufferType, start: usize, max: usize) -> Vec<u8> {
    if max == 0 {
        return Vec::new();
    }
    // SAFETY: the host writes only to the two pointers.
    receive(|data, size| unsafe { proxy_get_buffer_bytes(buffer, start, max, data, size) })
        .unwrap_or_default()
}

/// Replaces the first `size` bytes of a buffer. Says whether the host did.
pub fn replace_buffer(buffer: BufferType, size: usize, bytes: &[u8]) -> bool {
    // SAFETY: the host only reads the slice.
    OK == unsafe { proxy_set_buffer_bytes(buffer, 0, size, bytes.as_ptr(), bytes.len()) }
}

/// `path` has a NUL between its parts.
pub fn property(path: &str) -> Option<Vec<u8>> {
    // SAFETY: the host reads the slice, and writes only to the two pointers.
    receive(|data, size| unsafe { proxy_get_property(path.as_ptr(), path.len(), data, size) })
}

/// Stores filter state, which Envoy names `wasm.` and then `name`.
pub fn set_property(name: &str, value: &str) {
    // SAFETY: the host only reads the slices.
    unsafe { proxy_set_property(name.as_ptr(), name.len(), value.as_ptr(), value.len()) };
}

pub fn send_reply(reply: &Reply) {
    const DETAILS: &str = "a2a_router";
    let (body, HeaderMap(headers)) = (&reply.body, HeaderMap::encode(&reply.headers));
    let grpc_status = reply.grpc_status.map_or(-1, i32::from);
    // SAFETY: the host only reads the slices.
    unsafe {
        proxy_send_local_response(
            reply.status.into(),
            DETAILS.as_ptr(),
            DETAILS.len(),
            body.as_ptr(),
            body.len(),
            headers.as_ptr(),
            headers.len(),
            grpc_status,
        )
    };
}

/// Takes over the bytes that a host call returns.
fn receive(call: impl FnOnce(*mut *mut u8, *mut usize) -> u32) -> Option<Vec<u8>> {
    let (mut data, mut size) = (null_mut(), 0);
    let status = call(&raw mut data, &raw mut size);
    // SAFETY: the host got exactly `size` bytes from the SDK's allocator, and filled them.
    (status == OK && !data.is_null()).then(|| unsafe { Vec::from_raw_parts(data, size, size) })
}
