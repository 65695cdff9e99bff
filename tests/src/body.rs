//! A request or response body that the test feeds piece by piece.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::HeaderMap;
use hyper::body::Frame;
use tokio::sync::mpsc;

/// The reading half, which hyper consumes.
pub struct Body {
    pieces: mpsc::Receiver<Piece>,
    ended: bool,
}

/// The writing half. Dropping it ends the body, on HTTP/2 with an empty frame.
///
/// Writes wait for the peer, and do nothing once it has stopped reading.
pub struct BodySender(mpsc::Sender<Piece>);

struct Piece {
    frame: io::Result<Frame<Bytes>>,
    last: bool,
}

impl Body {
    pub fn channel() -> (BodySender, Self) {
        let (sender, pieces) = mpsc::channel(1);
        let ended = false;
        (BodySender(sender), Self { pieces, ended })
    }

    /// No body at all: the headers end the message.
    pub fn empty() -> Self {
        let (_, mut body) = Self::channel();
        body.ended = true;
        body
    }

    /// A body of one chunk, and then the trailers if there are any.
    pub fn whole(bytes: impl Into<Bytes>, trailers: Option<HeaderMap>) -> Self {
        let (sender, body) = Self::channel();
        let bytes = bytes.into();
        tokio::spawn(async move {
            let Some(trailers) = trailers else {
                return sender.send_last(bytes).await;
            };
            sender.send(bytes).await;
            sender.send_trailers(trailers).await;
        });
        body
    }
}

impl BodySender {
    pub async fn send(&self, chunk: impl Into<Bytes>) {
        self.push(Ok(Frame::data(chunk.into())), false).await;
    }

    /// Sends a chunk that also ends the body.
    pub async fn send_last(self, chunk: impl Into<Bytes>) {
        self.push(Ok(Frame::data(chunk.into())), true).await;
    }

    pub async fn send_trailers(self, trailers: HeaderMap) {
        self.push(Ok(Frame::trailers(trailers)), true).await;
    }

    /// Resets the stream, or on HTTP/1.1 closes the connection.
    pub async fn abort(self) {
        self.push(Err(io::Error::other("aborted")), false).await;
    }

    async fn push(&self, frame: io::Result<Frame<Bytes>>, last: bool) {
        _ = self.0.send(Piece { frame, last }).await;
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let piece = ready!(self.pieces.poll_recv(context));
        self.ended = piece.as_ref().is_none_or(|piece| piece.last);
        Poll::Ready(piece.map(|piece| piece.frame))
    }

    fn is_end_stream(&self) -> bool {
        self.ended
    }
}
