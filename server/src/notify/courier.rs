//! Sends what is in the outbox. Each message has its own time limit, so a receiver that hangs holds up
//! only its own.

use std::error::Error as _;
use std::time::Duration;

use anyhow::Context;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use ipnet::IpNet;
use lettre::address::{Address, Envelope};
use lettre::message::Mailbox;
use lettre::message::header::ContentType;
use lettre::{AsyncSmtpTransport, AsyncTransport, Tokio1Executor};
use reqwest::header::CONTENT_TYPE;
use reqwest::{StatusCode, redirect};
use tokio::time::timeout;
use tracing::info;

use super::bodies;
use super::destinations::{self, Destination, DestinationKind, NewDestination};
use super::guard::{Forbidden, Guard};
use super::outbox::{self, Failure, Message, Parcel};
use super::wording::one_line;
use crate::accounts::OrganisationId;
use crate::database::within;
use crate::error::{Error, Result, require};
use crate::gate::Gate;
use crate::telemetry::Store;

const PATIENCE: Duration = Duration::from_secs(10);
const MOST_AT_ONCE: usize = 128;
const MOST_ERROR_LETTERS: usize = 300;

static TESTS: Gate = Gate::new(8, "tests of destinations");

/// What the operator sets.
#[derive(Default)]
pub struct Delivery {
    pub mail: Option<Mail>,
    /// Inner networks that destinations may be in.
    pub allowed: Vec<IpNet>,
}

#[derive(Clone)]
pub struct Mail {
    pub smtp_url: String,
    pub from: Mailbox,
}

pub struct Courier {
    /// For links.
    pub site_url: String,
    guard: Guard,
    http: reqwest::Client,
    mail: Option<(AsyncSmtpTransport<Tokio1Executor>, Mailbox)>,
    only_logs_mail: bool,
}

impl Courier {
    pub fn new(Delivery { mail, allowed }: &Delivery, site_url: String) -> anyhow::Result<Self> {
        gpuherd_client::install_crypto();
        let guard = Guard::new(allowed);
        let http = || {
            let builder = reqwest::Client::builder().no_proxy().redirect(redirect::Policy::none());
            builder.dns_resolver(guard.clone()).user_agent("gpuherd").pool_max_idle_per_host(0)
        };
        // A machine with no authorities installed can still serve, and still send plain HTTP.
        let http = http().build().or_else(|_| http().tls_certs_only([]).build())?;
        let transport = |Mail { smtp_url, from }: &Mail| {
            let builder = AsyncSmtpTransport::<Tokio1Executor>::from_url(smtp_url);
            let builder = builder
                .context("--smtp-url is not like smtps://USER:PASSWORD@HOST or smtp://HOST:25")?;
            anyhow::Ok((builder.build(), from.clone()))
        };
        let mail = mail.as_ref().map(transport).transpose()?;
        Ok(Self { site_url, guard, http, mail, only_logs_mail: false })
    }

    /// With no mail server, the simulated fleet's mail goes to the log.
    #[must_use]
    pub fn for_demo(self) -> Self {
        Self { only_logs_mail: self.mail.is_none(), ..self }
    }

    pub fn only_logs_mail(&self) -> bool {
        self.only_logs_mail
    }

    pub fn can_mail(&self) -> bool {
        self.mail.is_some() || self.only_logs_mail
    }

    pub async fn add_destination(
        &self,
        store: &Store,
        organisation: OrganisationId,
        new: NewDestination,
    ) -> Result<Destination> {
        new.check()?;
        if new.kind.is_mail() {
            require!(
                self.can_mail(),
                "kind: this server sends no mail; its operator must set --smtp-url and --mail-from"
            );
        } else {
            let (url, refuse) =
                (new.parsed_url()?, |why: Forbidden| Error::Invalid(format!("url: {why}")));
            self.guard.check_literal(&url).map_err(refuse)?;
            // A name that does not resolve now may do so later, and is checked at every send anyway.
            if let Some(name) = url.domain()
                && let Ok(Ok(addresses)) = timeout(PATIENCE / 3, self.guard.addresses(name)).await
            {
                addresses.map_err(refuse)?;
            }
        }
        destinations::insert(store, organisation, new).await
    }

    /// Sends at once, and returns the log's line.
    pub async fn test(
        &self,
        store: &Store,
        organisation: OrganisationId,
        destination: i64,
    ) -> Result<Message> {
        let _slot = TESTS.enter().await?;
        let parcel =
            outbox::claim_test(&store.pool, organisation, destination, store.clock.now()).await?;
        let before = Some(parcel.id + 1);
        self.deliver(store, parcel).await?;
        let mut log = outbox::log(&store.pool, organisation, Some(destination), before, 1).await?;
        log.messages
            .pop()
            .ok_or_else(|| Error::NotFound("id: the destination was deleted meanwhile".into()))
    }

    pub async fn forever(&self, store: &Store) {
        let mut sending = FuturesUnordered::new();
        loop {
            // With the database away, a message's lease runs out and it is claimed again.
            let room = MOST_AT_ONCE - sending.len();
            let claim = within(PATIENCE, outbox::claim(&store.pool, store.clock.now(), room));
            let due = while_sending(&mut sending, claim).await.unwrap_or_default();
            let pause = Duration::from_millis(if due.is_empty() { 1_000 } else { 200 });
            sending.extend(due.into_iter().map(|parcel| self.deliver(store, parcel)));
            while_sending(&mut sending, tokio::time::sleep(pause)).await;
        }
    }

    /// Until nothing is due.
    pub async fn flush(&self, store: &Store) -> Result<()> {
        loop {
            let due = outbox::claim(&store.pool, store.clock.now(), MOST_AT_ONCE).await?;
            if due.is_empty() {
                return Ok(());
            }
            futures_util::future::try_join_all(due.into_iter().map(|own| self.deliver(store, own)))
                .await?;
        }
    }

    async fn deliver(&self, store: &Store, parcel: Parcel) -> Result<()> {
        let send = async {
            match parcel.settings.kind.is_mail() {
                true => self.send_mail(&parcel).await,
                false => self.send_http(store, &parcel).await,
            }
        };
        let late = || Failure::passing(format!("no answer within {} s", PATIENCE.as_secs()));
        let outcome = timeout(PATIENCE, send).await.unwrap_or_else(|_| Err(late()));
        let settling = outbox::settle(&store.pool, &parcel, outcome.err(), store.clock.now());
        within(PATIENCE, settling).await
    }

    /// The answer's body is never read, so a destination cannot be used to fetch anything.
    async fn send_http(&self, store: &Store, parcel: &Parcel) -> Result<(), Failure> {
        let (mut url, now) =
            (parcel.settings.parsed_url().map_err(Failure::lasting)?, store.clock.now());
        self.guard.check_literal(&url).map_err(Failure::lasting)?;
        let body = match parcel.settings.kind {
            DestinationKind::Slack => bodies::slack(parcel, &self.site_url),
            DestinationKind::Alertmanager => {
                const PATH: &str = "/api/v2/alerts";
                url.set_path(&format!(
                    "{}{PATH}",
                    url.path().trim_end_matches('/').trim_end_matches(PATH)
                ));
                bodies::alertmanager(parcel, &self.site_url, now)
            }
            _ => bodies::webhook(parcel, &self.site_url),
        };
        let (body, mut request) =
            (body.to_string(), self.http.post(url).header(CONTENT_TYPE, "application/json"));
        if let Some(secret) = &parcel.secret {
            request = request
                .header("Gpuherd-Signature", bodies::signature(secret, now.timestamp(), &body));
        }
        let status = request
            .body(body)
            .send()
            .await
            .map_err(|error| {
                let error = error.without_url();
                let root = std::iter::successors(error.source(), |own| (*own).source()).last();
                Failure::passing(root.unwrap_or(&error))
            })?
            .status();
        let answered = format!("it answered {status}");
        match status {
            _ if status.is_success() => Ok(()),
            _ if status.is_redirection() => {
                Err(Failure::lasting(answered + ", and redirects are not followed"))
            }
            StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => {
                Err(Failure::passing(answered))
            }
            _ => Err(Failure::new(answered, status.is_client_error())),
        }
    }

    async fn send_mail(&self, parcel: &Parcel) -> Result<(), Failure> {
        if self.only_logs_mail && parcel.simulated {
            let text = one_line(&bodies::mail(parcel, &self.site_url));
            info!("mail to {:?}: {text}", parcel.settings.name);
            return Ok(());
        }
        let (transport, from) =
            self.mail.as_ref().ok_or_else(|| Failure::passing("the server has no --smtp-url"))?;
        let mut builder =
            lettre::Message::builder().from(from.clone()).subject(bodies::subject(parcel));
        // The test of `owner` has no user to go to.
        let own = match (parcel.settings.kind, &*parcel.recipient) {
            (DestinationKind::Owner, "") => vec![from.email.to_string()],
            (DestinationKind::Owner, user) => vec![user.to_owned()],
            _ => parcel.settings.addresses.clone(),
        };
        for address in own {
            builder = builder.to(Mailbox::new(None, address.parse().map_err(Failure::lasting)?));
        }
        let builder = builder.message_id(None).header(ContentType::TEXT_PLAIN);
        let message =
            builder.body(bodies::mail(parcel, &self.site_url)).map_err(Failure::lasting)?;
        let (all, text) = (message.envelope(), message.formatted());
        match transport.send_raw(all, &text).await {
            Err(error) if error.is_permanent() && all.to().len() > 1 => {}
            sent => {
                return sent.map(drop).map_err(|error| Failure::new(&error, error.is_permanent()));
            }
        }
        // One refused address ends the whole exchange, and must not keep the others from hearing.
        let alone = async |address: &Address| {
            let own = Envelope::new(all.from().cloned(), vec![address.clone()]);
            let sent = transport.send_raw(&own.map_err(Failure::lasting)?, &text).await;
            sent.map_err(|error| {
                Failure::new(format!("to {address}: {error}"), error.is_permanent())
            })
        };
        let sent = futures_util::future::join_all(all.to().iter().map(alone)).await;
        sent.into_iter().filter_map(Result::err).min_by_key(|own| own.is_final).map_or(Ok(()), Err)
    }
}

/// Keeps the messages that are under way moving until `work` is done.
async fn while_sending<T>(
    sending: &mut FuturesUnordered<impl Future<Output = Result<()>>>,
    work: impl Future<Output = T>,
) -> T {
    let mut work = std::pin::pin!(work);
    loop {
        tokio::select! {
            done = &mut work => return done,
            Some(outcome) = sending.next() => outcome.unwrap_or_else(|why| why.log()),
        }
    }
}

impl Failure {
    fn new(why: impl ToString, is_final: bool) -> Self {
        Self {
            why: one_line(&why.to_string()).chars().take(MOST_ERROR_LETTERS).collect(),
            is_final,
        }
    }

    fn passing(why: impl ToString) -> Self {
        Self::new(why, false)
    }

    fn lasting(why: impl ToString) -> Self {
        Self::new(why, true)
    }
}
