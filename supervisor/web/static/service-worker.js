// Phones show notifications only through a service worker. This one caches nothing and sees no request.

addEventListener("install", () => self.skipWaiting());

addEventListener("notificationclick", (event) => {
  event.notification.close();
  event.waitUntil(show(event.notification.data.place));
});

async function show(place) {
  const tabs = await clients.matchAll({ includeUncontrolled: true }); // The one that was used last comes first.
  // A tab's address here is the one that it was loaded from, which may be a sign-in link.
  const tab = tabs.find(({ url }) => ["/", "/login"].includes(new URL(url).pathname));
  if (!tab) return clients.openWindow(`/${place}`);
  tab.postMessage({ place });
  return tab.focus();
}
