//! Makes a client wait when the API server asks it to, and slow down as a whole while the API server is overloaded.

use std::{sync::Arc, time::Duration};

use axum::http::{
    Method, Request, Response, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER},
};
use kube::{Client, client::Body};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout};
use tower::BoxError;
use tracing::warn;

use super::backoff::jittered;

/// A request is repeated for this long while the API server is overloaded.
pub(super) const PATIENCE: Duration = Duration::from_secs(120);
/// API Priority and Fairness queues a request for up to 15 s, so its refusal still arrives within this time.
pub(super) const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(20);
/// The API server asks for 32 s at most. A longer wait can only be a webhook's or a proxy's idea.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// A resource that is not ready, or a webhook, can ask for a retry for ever, so such a request gets only a few.
const OTHER_RETRIES: u32 = 2;
/// The bounds of the gap between requests just after an overload. The longest lets 80 watches be renewed in time.
const SHORTEST_GAP: Duration = Duration::from_millis(20);
const LONGEST_GAP: Duration = Duration::from_millis(250);
/// No turn lies further ahead than this, because the turns of requests that were dropped are never given back.
const LONGEST_QUEUE: Duration = Duration::from_secs(10);
/// The gap halves in this time, until it is too short for a timer.
const HALF_LIFE: Duration = Duration::from_secs(5);

/// What becomes of a request that meets a pause.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WhenPaused {
    /// It is sent after the pause, and repeated if need be. This is the default.
    Wait,
    /// It fails after the pause, so that what was decided before the pause is decided again.
    WaitAndFail,
    /// It fails at once.
    Fail,
}

tokio::task_local!(static WHEN_PAUSED: WhenPaused);

impl WhenPaused {
    /// Applies this to every request that `work` makes.
    pub fn during<T>(self, work: impl Future<Output = T>) -> impl Future<Output = T> {
        WHEN_PAUSED.scope(self, work)
    }
}

/// Returns a client that sends its requests through `inner`, and repeats those that get a `Retry-After`.
pub fn throttled(inner: Client) -> Client {
    let (namespace, now) = (inner.default_namespace().to_owned(), Instant::now());
    let pace = Arc::new(Mutex::new(Pace { paused_until: now, first_gap: Duration::ZERO, next_turn: now }));
    Client::new(tower::service_fn(move |request| send(inner.clone(), pace.clone(), request)), namespace)
}

/// All waiting happens in the caller's future, so a write that the caller has dropped is never sent later.
async fn send(client: Client, pace: Arc<Mutex<Pace>>, request: Request<Body>) -> Result<Response<Body>, BoxError> {
    let (head, body) = request.into_parts();
    let (body, give_up_at, mut retries) = (body.collect_bytes().await?, Instant::now() + PATIENCE, 0);
    let when_paused = WHEN_PAUSED.try_get().unwrap_or(WhenPaused::Wait);
    loop {
        await_turn(&pace, when_paused).await?;
        let attempt = timeout(ATTEMPT_TIMEOUT, client.send(Request::from_parts(head.clone(), body.clone().into())));
        let response = attempt.await.map_err(|_| format!("no answer within {ATTEMPT_TIMEOUT:?}"))??;
        let Some(retry) = Retry::asked_by(&response) else { return Ok(response) };
        let retry_at = Instant::now() + jittered(retry.after);
        if retry.is_overload {
            pace.lock().slow_down(retry_at);
        }
        if retry_at > give_up_at || when_paused == WhenPaused::Fail {
            return Ok(response);
        }
        // Even the last answer is held back, because the caller may try again at once.
        sleep_until(retry_at).await;
        retries += u32::from(!retry.is_overload);
        // A write that failed with another code may have been carried out all the same.
        let is_repeatable = response.status() == StatusCode::TOO_MANY_REQUESTS || head.method == Method::GET;
        if !is_repeatable || retries > OTHER_RETRIES || when_paused != WhenPaused::Wait {
            return Ok(response);
        }
    }
}

/// No lock is held while waiting, because a watch's request may be left unpolled while its task makes another.
async fn await_turn(pace: &Mutex<Pace>, when_paused: WhenPaused) -> Result<(), &'static str> {
    loop {
        let paused_until = pace.lock().paused_until;
        if paused_until > Instant::now() {
            if when_paused != WhenPaused::Fail {
                sleep_until(paused_until).await;
            }
            if when_paused != WhenPaused::Wait {
                return Err("the API server is overloaded");
            }
            continue;
        }
        // Someone is waiting for the answer to such a request, so it does not queue.
        let Some(turn) = pace.lock().take_turn().filter(|_| when_paused != WhenPaused::Fail) else { return Ok(()) };
        sleep_until(turn).await;
        if pace.lock().paused_until == paused_until {
            return Ok(());
        }
    }
}

struct Retry {
    after: Duration,
    /// The request was turned away before it was looked at, so any other would be too.
    is_overload: bool,
}

impl Retry {
    fn asked_by(response: &Response<Body>) -> Option<Self> {
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
        let status = response.status();
        // A refusal of the request itself, as by a disruption budget or a webhook, comes as a Status in JSON.
        let is_json = header(CONTENT_TYPE).is_some_and(|it| it.starts_with("application/json"));
        let is_overload = status == StatusCode::TOO_MANY_REQUESTS && !is_json;
        let seconds = header(RETRY_AFTER).and_then(|it| it.parse::<u64>().ok()).or(is_overload.then_some(1))?;
        let after = Duration::from_secs(seconds.max(1)).min(LONGEST_WAIT);
        (status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error()).then_some(Self { after, is_overload })
    }
}

struct Pace {
    paused_until: Instant,
    /// The gap between requests at the end of the pause.
    first_gap: Duration,
    next_turn: Instant,
}

impl Pace {
    fn gap(&self) -> Duration {
        let gap = self.first_gap.mul_f64(0.5f64.powf(self.paused_until.elapsed().div_duration_f64(HALF_LIFE)));
        if gap < Duration::from_millis(1) { Duration::ZERO } else { gap }
    }

    /// Reserves the time at which one request may be sent, or returns `None` if that is now.
    fn take_turn(&mut self) -> Option<Instant> {
        let (now, gap) = (Instant::now(), self.gap());
        let turn = self.next_turn.max(now);
        self.next_turn = (turn + gap).min(now + LONGEST_QUEUE);
        (turn > now).then_some(turn)
    }

    fn slow_down(&mut self, until: Instant) {
        // Requests that were under way together are refused together, which counts as once.
        if self.paused_until <= Instant::now() {
            if self.gap().is_zero() {
                warn!("the API server is overloaded; slowing down");
            }
            self.first_gap = (2 * self.gap()).clamp(SHORTEST_GAP, LONGEST_GAP);
        }
        self.paused_until = self.paused_until.max(until);
        self.next_turn = self.paused_until;
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, future::join_all};
    use tokio::time::sleep;

    use super::*;

    const OVERLOAD: (u16, &str, &str) = (429, "text/plain; charset=utf-8", "8");
    const OK: (u16, &str, &str) = (200, "application/json", "");

    /// Returns a client whose requests get these codes, content types and values of `Retry-After`, and the times in
    /// milliseconds at which they were sent. The last answer repeats.
    fn answering(answers: &'static [(u16, &str, &str)]) -> (Client, Arc<Mutex<Vec<u128>>>) {
        let (sent, started) = (Arc::<Mutex<Vec<u128>>>::default(), Instant::now());
        let times = sent.clone();
        let service = tower::service_fn(move |_: Request<Body>| {
            let (code, type_, after) = answers[times.lock().len().min(answers.len() - 1)];
            times.lock().push(started.elapsed().as_millis());
            let response = Response::builder().status(code).header(CONTENT_TYPE, type_).header(RETRY_AFTER, after);
            std::future::ready(response.body(Body::empty()))
        });
        (throttled(Client::new(service, "default")), sent)
    }

    async fn call(client: &Client, method: &str) -> u16 {
        client.send(Request::builder().method(method).body(Body::empty()).unwrap()).await.unwrap().status().as_u16()
    }

    #[tokio::test(start_paused = true)]
    async fn an_overload_pauses_every_request_and_then_spaces_them_for_a_while() {
        let (client, sent) = answering(&[OVERLOAD, OK]);
        let others = sleep(Duration::from_secs(1)).then(|()| join_all((0..3).map(|_| call(&client, "GET"))));
        assert_eq!(tokio::join!(call(&client, "POST"), others), (200, vec![200; 3]));
        let times = std::mem::replace(&mut *sent.lock(), vec![0]);
        assert!((8000..=10_001).contains(&times[1]), "{times:?}");
        assert!(times[1..].windows(2).all(|pair| (19..=21).contains(&(pair[1] - pair[0]))), "{times:?}");

        sleep(Duration::from_secs(30)).await;
        join_all((0..50).map(|_| call(&client, "GET"))).await;
        let times = sent.lock().clone();
        assert_eq!(times[1], times[50]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_is_repeated_only_if_that_is_asked_for_and_safe() {
        const JSON: &str = "application/json";
        for (answer, method, attempts, least_seconds) in [
            (&[OVERLOAD], "PATCH", 12..=15, 110),
            (&[(429, "text/html", "")], "GET", 96..=120, 118),
            (&[(429, JSON, "1")], "PATCH", 3..=3, 3),
            (&[(429, JSON, "18446744073709551615")], "PATCH", 2..=2, 60),
            (&[(429, JSON, "")], "POST", 1..=1, 0),
            (&[(503, JSON, "5")], "GET", 3..=3, 15),
            (&[(504, JSON, "5")], "POST", 1..=1, 5),
            (&[(403, JSON, "5")], "GET", 1..=1, 0),
        ] {
            let ((client, sent), started) = (answering(answer), Instant::now());
            assert_eq!(call(&client, method).await, answer[0].0);
            let times = sent.lock().clone();
            assert!(attempts.contains(&times.len()), "{answer:?}: {times:?}");
            assert!((least_seconds..=120).contains(&started.elapsed().as_secs()), "{answer:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_that_is_no_longer_polled_holds_up_no_other() {
        let (client, _) = answering(&[OVERLOAD, OK]);
        let mut parked = join_all([call(&client, "GET"), call(&client, "GET")]);
        assert!(timeout(Duration::from_secs(1), &mut parked).await.is_err());
        assert_eq!(timeout(Duration::from_secs(11), call(&client, "GET")).await, Ok(200));
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_that_must_not_be_late_fails_instead() {
        let ((client, sent), started) = (answering(&[OVERLOAD, OK]), Instant::now());
        let get = || client.send(Request::new(Body::empty()));
        assert_eq!(WhenPaused::Fail.during(call(&client, "GET")).await, 429);
        assert!(WhenPaused::Fail.during(get()).await.is_err());
        assert_eq!(started.elapsed(), Duration::ZERO);
        assert!(WhenPaused::WaitAndFail.during(get()).await.is_err());
        assert!(started.elapsed() >= Duration::from_secs(8));
        assert_eq!(sent.lock().len(), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn a_refusal_of_one_request_holds_up_no_other_and_a_dropped_request_is_not_sent() {
        let (client, sent) = answering(&[(429, "application/json", "30"), OK]);
        assert!(timeout(Duration::from_secs(1), call(&client, "POST")).await.is_err());
        call(&client, "GET").await;
        sleep(PATIENCE).await;
        assert_eq!(*sent.lock(), [0, 1000]);
    }
}
