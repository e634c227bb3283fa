//! The SDK's sign-in, with its default stores, which are in memory, and no browser.

use std::sync::OnceLock;

use anyhow::{Context, Result};
use reqwest::{header::LOCATION, redirect::Policy};
use rmcp::transport::auth::{AuthorizationCallback, OAuthState, WWWAuthenticateParams};
use rmcp::transport::{AuthClient, AuthorizationRequest};

use crate::commands::Command;

const REDIRECT_URI: &str = "http://127.0.0.1:8976/callback";

#[derive(Default)]
pub struct SignIn(OnceLock<AuthClient<reqwest::Client>>);

/// Stands in for the browser, and returns where it is redirected to.
async fn browse(url: &str) -> Result<String> {
    let browser = reqwest::Client::builder()
        .redirect(Policy::none())
        .build()?;
    let response = browser.get(url).send().await?;
    let location = response.headers().get(LOCATION);
    let location = location.context("the authorization endpoint did not redirect")?;
    Ok(location.to_str()?.to_owned())
}

impl SignIn {
    /// None before the first sign-in.
    pub fn http_client(&self) -> Option<AuthClient<reqwest::Client>> {
        self.0.get().cloned()
    }

    /// Answers a `WWW-Authenticate` header.
    pub async fn answer(&self, connect: &Command, challenge: &str) -> Result<()> {
        let asked = WWWAuthenticateParams::parse(challenge, &connect.url.parse()?);
        if let Some(http) = self.0.get()
            && asked.is_insufficient_scope()
        {
            let manager = http.auth_manager.lock().await;
            let url = manager
                .request_scope_upgrade(&asked.scope.unwrap_or_default())
                .await?;
            let back = AuthorizationCallback::from_redirect_url(&browse(&url).await?)?;
            let issuer = back.issuer.as_deref();
            manager
                .exchange_code_for_token_with_issuer(&back.code, &back.csrf_token, issuer)
                .await?;
            return Ok(());
        }
        let mut request = AuthorizationRequest::new(REDIRECT_URI)
            .with_client_name("adapter")
            .with_challenge(challenge);
        request.client_id.clone_from(&connect.client_id);
        request.client_secret.clone_from(&connect.client_secret);
        request
            .client_metadata_url
            .clone_from(&connect.client_metadata_url);
        let mut state = OAuthState::new(&connect.url, None).await?;
        if let Some(issuer) = &connect.issuer {
            state.set_expected_issuer(issuer)?;
        }
        state.start_authorization(request).await?;
        let location = browse(&state.get_authorization_url().await?).await?;
        state.handle_callback_url(&location).await?;
        let manager = state
            .into_authorization_manager()
            .context("not authorized")?;
        match self.0.get() {
            Some(http) => *http.auth_manager.lock().await = manager,
            None => drop(self.0.set(AuthClient::new(reqwest::Client::new(), manager))),
        }
        Ok(())
    }
}
